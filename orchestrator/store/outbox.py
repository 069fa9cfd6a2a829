"""Messages that steps have committed and that are yet to be published."""

import msgspec
from sqlalchemy import Connection, bindparam, delete, literal_column, select, update

from orchestrator.model.state import Message
from orchestrator.store.sql import Prepared
from orchestrator.store.tables import outbox

_ANY_DUE = Prepared(select(outbox.c.id).where(outbox.c.due <= bindparam("now")).limit(literal_column("1")))


def any_due(connection: Connection, now: int) -> bool:
    return bool(_ANY_DUE(connection, now=now))


def take(connection: Connection, now: int, until: int, most: int) -> list[Message]:
    """The oldest due messages. Nobody else takes them before `until`."""
    oldest = select(outbox).where(outbox.c.due <= now).order_by(outbox.c.due, outbox.c.id).limit(most)
    rows = connection.execute(oldest.with_for_update(skip_locked=True)).all()
    connection.execute(update(outbox).where(outbox.c.id.in_([row.id for row in rows])).values(due=until))
    return [msgspec.json.decode(row.message, type=Message) for row in rows]


def remove(connection: Connection, ids: list[str]) -> None:
    connection.execute(delete(outbox).where(outbox.c.id.in_(ids)))
