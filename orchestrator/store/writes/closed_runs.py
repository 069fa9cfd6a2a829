"""What retention reads and writes. A hierarchy is wholly in the live tables, or wholly in the archive."""

from collections.abc import Collection
from typing import Any

import msgspec
from sqlalchemy import Column, Connection, Select, Table, delete, func, insert, select, tuple_

from orchestrator.model.documents import dump
from orchestrator.model.failure import Unresolved
from orchestrator.model.hierarchy import Member
from orchestrator.model.state import Status
from orchestrator.store.connections.tuning import by_key
from orchestrator.store.loading import ids
from orchestrator.store.sql import given
from orchestrator.store.tables import ARCHIVE, LIVE, RunTables
from orchestrator.store.writes import payloads

_IDS = select(given("ids", [LIVE.runs.c.id]))
_NEWEST = given("newest", [LIVE.runs.c.workflow_id, LIVE.runs.c.generation])


class _Info(msgspec.Struct):
    """The fields of a run's info that retention reads."""

    in_doubt: Unresolved | None = None
    stragglers: dict[str, int] = {}


class ClosedRuns:
    """The hierarchies in one set of tables, on one connection."""

    def __init__(self, connection: Connection, tables: RunTables) -> None:
        self._connection, self._tables, self._runs = connection, tables, tables.runs.c
        c = self._runs
        first_run_id = func.coalesce(c.first_run_id, c.id)
        self._all = select(
            c.id, c.workflow_id, c.generation, c.parent_run_id, c.closed_at, c.events, first_run_id, c.info
        )

    def _read(self, wanted: Select[*tuple[Any, ...]], **parameters: str) -> list[Member]:
        found = []
        for *columns, document in self._connection.execute(wanted, parameters):
            info = msgspec.json.decode(document, type=_Info)
            found.append(Member._make((*columns, bool(info.in_doubt or info.stragglers))))
        return found

    def members(self, run_ids: Collection[str]) -> list[Member]:
        return self._read(self._all.where(self._runs.id.in_(_IDS)), ids=ids(run_ids))

    def closed_roots(self, after: tuple[int, str], until: int, most: int) -> list[Member]:
        """Return runs that have no parent, ordered by (closed_at, id).

        One that continued as new is found by its successor.
        """
        c = self._runs
        found = self._all.where(
            c.closed_at.between(after[0], until),
            tuple_(c.closed_at, c.id) > after,
            c.parent_run_id.is_(None),
            c.status != Status.CONTINUED_AS_NEW,
        )
        return self._read(found.order_by(c.closed_at, c.id).limit(most))

    def relatives(self, known: Collection[Member]) -> list[Member]:
        """Return these runs' parents and children, the earlier runs of their ids, and later ones that may follow from
        them.
        """
        c = self._runs
        newest = {one.workflow_id: one.generation for one in sorted(known, key=lambda one: one.generation)}
        generations = self._all.join(_NEWEST, c.workflow_id == _NEWEST.c.workflow_id).where(
            (c.generation < _NEWEST.c.generation) | c.first_run_id.is_not(None)
        )
        found = self._read(self._all.where(c.parent_run_id.in_(_IDS)), ids=ids([one.id for one in known]))
        found += self._read(generations, newest=dump(list(newest.items())))
        if parents := {one.parent_run_id for one in known if one.parent_run_id}:
            found += self.members(parents)
        return found

    def lock(self, run_ids: Collection[str]) -> set[str]:
        """Locks runs until the transaction ends. Leaves out those that another transaction has locked or removed."""
        by_key(self._connection)
        free = select(self._runs.id).where(self._runs.id.in_(_IDS)).with_for_update(skip_locked=True)
        return set(self._connection.scalars(free, {"ids": ids(run_ids)}))

    def move(self, run_ids: Collection[str]) -> None:
        """Moves live runs to the archive."""
        for live, twin in zip(LIVE, ARCHIVE, strict=True):
            rows = select(live).where(_run_id(live).in_(_IDS))
            self._connection.execute(insert(twin).from_select(list(twin.c), rows), {"ids": ids(run_ids)})
        self.remove(run_ids)

    def remove(self, run_ids: Collection[str]) -> None:
        for table in self._tables:
            self._connection.execute(delete(table).where(_run_id(table).in_(_IDS)), {"ids": ids(run_ids)})
        payloads.release(self._connection, run_ids)


def _run_id(table: Table) -> Column[str]:
    return table.c.run_id if "run_id" in table.c else table.c.id
