"""The archive: twins of the tables that hold runs. A hierarchy is wholly in one or the other."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from sqlalchemy import Column, Connection, Table, delete, event, insert, select, tuple_

from orchestrator.model.documents import dump
from orchestrator.model.failure import Unresolved
from orchestrator.model.hierarchy import Member
from orchestrator.model.state import Status
from orchestrator.store.connections.tuning import by_key
from orchestrator.store.loading import ids
from orchestrator.store.sql import given
from orchestrator.store.tables import ARCHIVES, runs

_TWINS = {live.name: twin.name for live, twin in ARCHIVES.items()}
_LIVE_NAME = re.compile(rf"\b({'|'.join(_TWINS)})\b")
_IDS = select(given("ids", [runs.c.id]))


@contextmanager
def reading(connection: Connection, archived: bool = True) -> Iterator[None]:
    """Inside the block, statements about runs go to the archive, so that each read is written once."""

    def redirect(_: Connection, __: object, statement: str, parameters: Any, *___: object) -> tuple[str, Any]:
        # Users' text is always a parameter, so only our own table names can match.
        return _LIVE_NAME.sub(lambda name: _TWINS[name[0]], statement), parameters

    if not archived:
        yield
        return
    event.listen(connection, "before_cursor_execute", redirect, retval=True)
    try:
        yield
    finally:
        event.remove(connection, "before_cursor_execute", redirect)


class _Info(msgspec.Struct):
    """The members of a run's info that retention reads."""

    first_run_id: str | None = None
    in_doubt: Unresolved | None = None
    stragglers: dict[str, int] = {}


_members = select(*(runs.c[name] for name in Member._fields[:-2]), runs.c.info)
_newest = given("newest", [runs.c.workflow_id, runs.c.generation])
_BY_ID = _members.where(runs.c.id.in_(_IDS))
_CHILDREN = _members.where(runs.c.parent_run_id.in_(_IDS))
_GENERATIONS = _members.join(_newest, runs.c.workflow_id == _newest.c.workflow_id).where(
    (runs.c.generation < _newest.c.generation) | runs.c.info.contains('"first_run_id":')
)


def _to_members(rows: Any) -> list[Member]:
    found = []
    for *columns, document in rows:
        info = msgspec.json.decode(document, type=_Info)
        found.append(Member._make((*columns, info.first_run_id or columns[0], bool(info.in_doubt or info.stragglers))))
    return found


def members(connection: Connection, run_ids: Collection[str]) -> list[Member]:
    return _to_members(connection.execute(_BY_ID, {"ids": ids(run_ids)}))


def closed_roots(connection: Connection, after: tuple[int, str], until: int, most: int) -> list[Member]:
    """Runs with no parent, in the order of (closed_at, id). One that continued as new is found by its successor."""
    found = _members.where(
        runs.c.closed_at.between(after[0], until),
        tuple_(runs.c.closed_at, runs.c.id) > after,
        runs.c.parent_run_id.is_(None),
        runs.c.status != Status.CONTINUED_AS_NEW,
    )
    return _to_members(connection.execute(found.order_by(runs.c.closed_at, runs.c.id).limit(most)))


def relatives(connection: Connection, known: Collection[Member]) -> list[Member]:
    """Their parents and children, the earlier runs of their workflow ids, and later ones that may follow from them."""
    newest = {one.workflow_id: one.generation for one in sorted(known, key=lambda one: one.generation)}
    found = _to_members(connection.execute(_CHILDREN, {"ids": ids([one.id for one in known])}))
    found += _to_members(connection.execute(_GENERATIONS, {"newest": dump(list(newest.items()))}))
    if parents := {one.parent_run_id for one in known if one.parent_run_id}:
        found += members(connection, parents)
    return found


def lock(connection: Connection, run_ids: Collection[str]) -> set[str]:
    """Hold runs until the transaction ends. Leaves out those that another transaction has, or has removed."""
    by_key(connection)
    held = select(runs.c.id).where(runs.c.id.in_(_IDS)).with_for_update(skip_locked=True)
    return set(connection.scalars(held, {"ids": ids(run_ids)}))


def _run_id(table: Table) -> Column[str]:
    return table.c.id if table is runs else table.c.run_id


def move(connection: Connection, run_ids: Collection[str]) -> None:
    for live, twin in ARCHIVES.items():
        rows = select(live).where(_run_id(live).in_(_IDS))
        connection.execute(insert(twin).from_select(list(twin.c), rows), {"ids": ids(run_ids)})
    remove(connection, run_ids)


def remove(connection: Connection, run_ids: Collection[str]) -> None:
    for table in ARCHIVES:
        connection.execute(delete(table).where(_run_id(table).in_(_IDS)), {"ids": ids(run_ids)})
