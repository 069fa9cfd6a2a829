"""Reads the rows that a migration converts, a few at a time, and reports how far it is."""

from collections.abc import Iterator, Sequence
from typing import Any

from alembic import context, op
from sqlalchemy import Row, Select, func, select

BATCH = 500


def in_batches(what: str, rows: Select[Any]) -> Iterator[Sequence[Row[Any]]]:
    """The first column of `rows` must be unique and indexed. The caller may change each batch that it is given."""
    connection, observer = op.get_bind(), context.config.attributes["observer"]
    key = rows.selected_columns[0]
    done, total = 0, connection.execute(select(func.count()).select_from(rows.subquery())).scalar_one()
    rest = rows
    while done < total and (batch := connection.execute(rest.order_by(key).limit(BATCH)).all()):
        if observer and not done:
            observer.converted(what, 0, total)
        yield batch
        done, rest = done + len(batch), rows.where(key > batch[-1][0])
        if observer:
            observer.converted(what, done, total)
