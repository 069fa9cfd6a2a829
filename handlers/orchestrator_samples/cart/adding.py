"""Sales adds a line item, and then tells marketing and the warehouse. All three end up with it, or none does."""

from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from urllib.parse import quote

from orchestrator import Fail, Retry, Start, all_of, current, graph, seconds, task
from orchestrator_samples import scaled
from orchestrator_samples.cart import lines, partners
from orchestrator_samples.cart.lines import Domain, LineItem

QUEUE = "cart"
UNTIL_IT_WORKS = Retry(attempts=None, delay=scaled(seconds(1)), max_delay=scaled(seconds(30)))


@task(name="RemoveFromCart", queue=QUEUE, retry=UNTIL_IT_WORKS)
def remove_from_cart(item: LineItem) -> None:
    lines.remove(Domain.SALES, current().step_key, item)


@task(name="AddToCart", queue=QUEUE, undo=remove_from_cart, undo_in_doubt=True)
def add_to_cart(item: LineItem) -> None:
    if not lines.add(Domain.SALES, current().step_key, item):
        raise Fail(f"The cart is not at version {item.cart_version}. Look at it again, and send a new request.")


@task(name="RemoveFromPartner", queue=QUEUE, retry=UNTIL_IT_WORKS)
def remove_from_partner(partner: Domain, item: LineItem) -> None:
    _call("DELETE", partner, item)


@task(
    name="AddToPartner",
    queue=QUEUE,
    retry=Retry(delay=scaled(seconds(1))),
    undo=remove_from_partner,
    undo_in_doubt=True,
)
def add_to_partner(partner: Domain, item: LineItem) -> None:
    _call("PUT", partner, item)


@graph(name="AddLineItem", queue=QUEUE, id="cart-{item.cart_id}.{item.request_id}")
def add_line_item(start: Start, item: LineItem) -> None:
    """Add a line item to a cart in sales, marketing and the warehouse."""
    in_cart = start.then(add_to_cart(item).named("sales"))
    marketing = in_cart.then(add_to_partner(Domain.MARKETING, item).named("marketing"))
    warehouse = in_cart.then(add_to_partner(Domain.WAREHOUSE, item).named("warehouse"))
    all_of(marketing, warehouse).stage("added")


def _call(method: str, partner: Domain, item: LineItem) -> None:
    host, port, token = partners.address()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with closing(HTTPConnection(host, port, timeout=10)) as connection:
        connection.request(
            method, f"/{partner}/lines/{quote(current().step_key, safe='')}", item.model_dump_json(), headers
        )
        response = connection.getresponse()
        status, text = HTTPStatus(response.status), response.read().decode()
    if status is HTTPStatus.CONFLICT:
        raise Fail(text)
    if status is not HTTPStatus.NO_CONTENT:
        raise ConnectionError(f"{status.value} {status.phrase}: {text}")
