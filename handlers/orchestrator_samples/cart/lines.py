"""Each domain's own table of line items, and the cart's version, which belongs to sales."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field
from sqlalchemy import Boolean, Column, Connection, Integer, Table, Text, select, update

from orchestrator_samples import storage
from orchestrator_samples.fields import Identifier
from orchestrator_web.endpoints import Shape


class Domain(StrEnum):
    SALES = "sales"
    MARKETING = "marketing"
    WAREHOUSE = "warehouse"


class CartLine(Shape):
    sku: Identifier
    quantity: Annotated[int, Field(ge=1, le=1000)] = 1


class LineItem(CartLine):
    cart_id: Identifier
    cart_version: Annotated[int, Field(ge=0, le=1_000_000_000)]
    """The version that the customer was looking at. A new cart has 0."""
    request_id: Identifier


class CartContents(Shape):
    version: int
    lines: dict[Domain, list[CartLine]]


_carts = Table(
    "sample_sales_carts",
    storage.metadata,
    Column("id", Text, primary_key=True),
    Column("version", Integer, nullable=False),
)
_LINES = {
    domain: Table(
        f"sample_{domain}_lines",
        storage.metadata,
        Column("key", Text, primary_key=True),
        Column("cart_id", Text, nullable=False, index=True),
        Column("position", Integer, nullable=False),
        Column("sku", Text, nullable=False),
        Column("quantity", Integer, nullable=False),
        Column("removed", Boolean, nullable=False),
    )
    for domain in Domain
}


def add(domain: Domain, key: str, item: LineItem) -> bool:
    """Whether the line is in the cart. A repeat of a key changes nothing, and sales refuses a stale version."""
    lines = _LINES[domain]
    with storage.transaction() as connection:
        if _insert(connection, lines, key, item, removed=False) and domain is Domain.SALES:
            storage.insert_new(connection, _carts, id=item.cart_id, version=0)
            seen = update(_carts).where(_carts.c.id == item.cart_id, _carts.c.version == item.cart_version)
            if not connection.execute(seen.values(version=_carts.c.version + 1)).rowcount:
                _strike(connection, lines, key)
        return not connection.scalar(select(lines.c.removed).where(lines.c.key == key))


def remove(domain: Domain, key: str, item: LineItem) -> None:
    """A line that is not there is stored as removed, so that a late request cannot add it."""
    lines = _LINES[domain]
    with storage.transaction() as connection:
        _insert(connection, lines, key, item, removed=True)
        if _strike(connection, lines, key) and domain is Domain.SALES:
            connection.execute(update(_carts).where(_carts.c.id == item.cart_id).values(version=_carts.c.version + 1))


def contents(cart_id: str) -> CartContents:
    found = {}
    with storage.transaction() as connection:
        # Read first, so that the version is never newer than the lines.
        version = connection.scalar(select(_carts.c.version).where(_carts.c.id == cart_id))
        for domain, lines in _LINES.items():
            kept = select(lines).where(lines.c.cart_id == cart_id, ~lines.c.removed).order_by(lines.c.position)
            found[domain] = [CartLine(sku=row.sku, quantity=row.quantity) for row in connection.execute(kept)]
    return CartContents(version=version or 0, lines=found)


def _insert(connection: Connection, lines: Table, key: str, item: LineItem, removed: bool) -> bool:
    row = {"cart_id": item.cart_id, "position": item.cart_version, "sku": item.sku, "quantity": item.quantity}
    return storage.insert_new(connection, lines, key=key, removed=removed, **row)


def _strike(connection: Connection, lines: Table, key: str) -> bool:
    return bool(
        connection.execute(update(lines).where(lines.c.key == key, ~lines.c.removed).values(removed=True)).rowcount
    )
