"""The reads by which retention and erasure find runs and their relatives."""

from collections.abc import Callable, Collection, Container, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, Table, func, select, true, tuple_, union_all

from orchestrator.model.documents import dump
from orchestrator.model.failure import Unresolved
from orchestrator.model.hierarchy import Member
from orchestrator.model.hooks import HOOK_TAG
from orchestrator.model.state import Status
from orchestrator.store.loading import ids
from orchestrator.store.reads.conditions import Condition, sql
from orchestrator.store.sql import given
from orchestrator.store.tables import LIVE, RunTables

IDS = select(given("ids", [LIVE.runs.c.id]))
_KNOWN = given("known", [LIVE.runs.c.workflow_id, LIVE.runs.c.generation])

_Select = Select[*tuple[Any, ...]]


class _Info(msgspec.Struct):
    """The fields of a run's info that retention reads."""

    in_doubt: Unresolved | None = None
    stragglers: dict[str, int] = {}


def _members(runs: Table, *conditions: ColumnElement[bool]) -> _Select:
    c = runs.c
    named = (c.id, c.workflow_id, c.generation, c.workflow, c.status, c.parent_run_id, c.closed_at, c.events)
    return select(*named, func.coalesce(c.first_run_id, c.id).label("first_run_id"), c.info).where(*conditions)


class Relatives:
    """It looks in one or both sets of tables. Each read is one statement, so no run can move between them unseen."""

    def __init__(self, connection: Connection, tables: Sequence[RunTables]) -> None:
        self._connection, self._tables = connection, tables

    def _read(self, wanted: Callable[[RunTables], _Select], **parameters: str) -> list[Member]:
        found = []
        for *columns, document in self._connection.execute(union_all(*map(wanted, self._tables)), parameters):
            info = msgspec.json.decode(document, type=_Info)
            found.append(Member._make((*columns, bool(info.in_doubt or info.stragglers))))
        return found

    def _with(self, column: str, values: Collection[str]) -> list[Member]:
        if not values:
            return []
        return self._read(lambda tables: _members(tables.runs, tables.runs.c[column].in_(IDS)), ids=ids(values))

    def members(self, run_ids: Collection[str]) -> list[Member]:
        return self._with("id", run_ids)

    def of_workflow_ids(self, workflow_ids: Collection[str]) -> list[Member]:
        """Return every run of these ids, and the rows that keep signals for their next runs."""
        return self._with("workflow_id", workflow_ids)

    def children(self, run_ids: Collection[str]) -> list[Member]:
        return self._with("parent_run_id", run_ids)

    def hook_runs(self, workflow_ids: Collection[str]) -> list[tuple[str, Member]]:
        """Return the runs of the hooks that were told about these workflow ids, each after that id."""
        tagged = union_all(
            *(
                select(t.tags.c.run_id, t.tags.c.text).where(t.tags.c.name == HOOK_TAG, t.tags.c.text.in_(IDS))
                for t in self._tables
            )
        )
        about: dict[str, str] = dict(self._connection.execute(tagged, {"ids": ids(workflow_ids)}).all())
        return [(about[run.id], run) for run in self.members(about)]

    def matching(self, condition: Condition) -> list[Member]:
        return self._read(lambda t: _members(t.runs, t.runs.c.status != Status.RESERVED, sql(t, condition)))

    def closed_roots(
        self, after: tuple[int, str], until: int, most: int, only: str | None, but: Collection[str]
    ) -> list[Member]:
        """Return the runs that need no parent, ordered by (closed_at, id).

        They are of the workflow `only`, or else of any workflow `but` these.
        """

        def first(tables: RunTables) -> _Select:
            c = tables.runs.c
            found = _members(
                tables.runs,
                c.closed_at.between(after[0], until),
                tuple_(c.closed_at, c.id) > after,
                c.parent_run_id.is_(None) | (c.status == Status.CONTINUED_AS_NEW),
                # The start time lets the database use the workflow's index.
                (c.workflow == only) & (c.started_at <= until) if only else c.workflow.not_in(but) if but else true(),
            )
            return select(found.order_by(c.closed_at, c.id).limit(most).subquery())

        return sorted(self._read(first), key=lambda run: (run.closed_at, run.id))[:most]

    def resets(self, known: Collection[Member]) -> list[Member]:
        """Return the runs that follow these in their chains, unless they did so by continuing as new."""

        def following(tables: RunTables) -> _Select:
            c = tables.runs.c
            is_next = (c.workflow_id == _KNOWN.c.workflow_id) & (c.generation == _KNOWN.c.generation)
            return _members(tables.runs, c.first_run_id.is_not(None)).join(_KNOWN, is_next)

        places = [(run.workflow_id, run.generation + 1) for run in known if not run.continued]
        return self._read(following, known=dump(places)) if places else []

    def _previous(self, known: Collection[Member]) -> list[Member]:
        def preceding(tables: RunTables) -> _Select:
            c = tables.runs.alias().c
            earlier = select(c.id).where(c.workflow_id == _KNOWN.c.workflow_id, c.generation < _KNOWN.c.generation)
            nearest = earlier.order_by(c.generation.desc()).limit(1).scalar_subquery()
            return _members(tables.runs, tables.runs.c.id.in_(select(nearest).select_from(_KNOWN)))

        places = [(run.workflow_id, run.generation) for run in known if run.generation > 1]
        return self._read(preceding, known=dump(places)) if places else []

    def relatives(self, known: Collection[Member], split: Container[str] = ()) -> list[Member]:
        """Return the runs that these may be unable to go without. The children of those in `split` are left out."""
        parents = {run.parent_run_id for run in known if run.parent_run_id and not run.continued}
        children = self.children([run.id for run in known if run.id not in split])
        return [*children, *self.members(parents), *self._previous(known), *self.resets(known)]

    def ancestors(self, known: Collection[Member]) -> dict[str, list[Member]]:
        """Return each run's parent, that one's parent and so on, as far as they are stored."""
        found: dict[str | None, Member] = {}
        level = list(known)
        while level := self.members({id for run in level if (id := run.parent_run_id) and id not in found}):
            found.update((run.id, run) for run in level)
        lines: dict[str, list[Member]] = {}
        for run in known:
            line = lines[run.id] = []
            while parent := found.get((line[-1] if line else run).parent_run_id):
                line.append(parent)
        return lines
