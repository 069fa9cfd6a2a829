"""Totals that every process adds to, so that any process can report them."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, select, true
from sqlalchemy.dialects import postgresql, sqlite

from orchestrator.model.documents import dump
from orchestrator.store.sql import given
from orchestrator.store.tables import counters


class Series(NamedTuple):
    metric: str
    name: str = ""  # This names a workflow, a task or a queue.
    part: str = ""  # This is an outcome, or a part of a histogram.


def add(connection: Connection, amounts: Mapping[Series, int]) -> None:
    # The rows are sorted, so that two processes lock them in the same order.
    rows = sorted((series.metric, dump(series[1:]), amount) for series, amount in amounts.items())
    into = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(counters)
    upsert = into.from_select(list(counters.c), select(given("rows", list(counters.c))).where(true()))
    added = {"value": counters.c.value + into.excluded.value}
    connection.execute(
        upsert.on_conflict_do_update(index_elements=list(counters.primary_key), set_=added), {"rows": dump(rows)}
    )


def totals(connection: Connection) -> dict[Series, int]:
    return {
        Series(metric, *msgspec.json.decode(labels, type=tuple[str, str])): value
        for metric, labels, value in connection.execute(select(counters))
    }
