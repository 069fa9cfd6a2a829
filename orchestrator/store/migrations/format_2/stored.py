"""Format 1's runs and nodes as plain data, from the live tables or from the archive."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

log = logging.getLogger("orchestrator.upgrade")

FINAL = ("succeeded", "failed", "skipped", "canceled")
ROOT = 0


class Spec(msgspec.Struct):
    """The few fields that the conversions read. Arguments, which may be large, are left out."""

    kind: str
    name: str = ""
    role: str = "step"
    owner: int | None = None
    undo: "Spec | None" = None


class Node(msgspec.Struct):
    seq: int
    state: str
    spec: Spec
    tally: dict[str, Any]
    stored: str
    """The tally as it was read."""


@dataclass
class Run:
    id: str
    workflow_id: str
    generation: int
    parent_run_id: str | None
    status: str
    closed_at: int | None
    blocked: str | None
    set_aside: str | None
    in_doubt: int | None
    tally: dict[str, Any]
    nodes: dict[int, Node] = field(default_factory=dict)

    def key_of(self, node: Node) -> str:
        """Return the node's idempotency key."""
        return node.tally.get("key") or f"{self.id}-{node.seq}"


@contextmanager
def unless_damaged(run_id: str) -> Iterator[None]:
    """One row that cannot be read must not keep a whole database from its upgrade."""
    try:
        yield
    except (msgspec.DecodeError, LookupError, TypeError, ValueError, AttributeError) as error:
        log.warning("Run %s is damaged (%s), so it was not converted.", run_id, type(error).__name__)


def _dump(document: object) -> str:
    return msgspec.json.encode(document).decode()


class Tables:
    def __init__(self, archived: bool) -> None:
        self.archived = archived
        prefix = "orchestrator_archived_" if archived else "orchestrator_"
        columns = (name for name in Run.__annotations__ if name != "nodes")
        self.runs = sa.table(f"{prefix}runs", *map(sa.column, columns))
        self.nodes = sa.table(f"{prefix}nodes", *map(sa.column, ("run_id", "seq", "state", "spec", "tally")))

    def load(self, run_ids: Collection[str]) -> list[Run]:
        """Load the runs, with only the nodes that have an undo, are an undo, or have not succeeded.

        Damaged runs are left out.
        """
        found: dict[str, Run] = {}
        for row in op.get_bind().execute(sa.select(self.runs).where(self.runs.c.id.in_(run_ids))).all():
            with unless_damaged(row.id):
                found[row.id] = Run(**{**row._asdict(), "tally": msgspec.json.decode(row.tally, type=dict)})
        c = self.nodes.c
        wanted = sa.select(self.nodes).where(c.run_id.in_(found), (c.state != "succeeded") | c.spec.contains('"undo"'))
        for row in op.get_bind().execute(wanted.order_by(c.run_id, c.seq).execution_options(yield_per=200)):
            if run := found.pop(row.run_id, None):
                with unless_damaged(run.id):
                    spec, tally = msgspec.json.decode(row.spec, type=Spec), msgspec.json.decode(row.tally, type=dict)
                    run.nodes[row.seq] = Node(row.seq, row.state, spec, tally, row.tally)
                    found[run.id] = run
        return list(found.values())

    def successors(self, runs: Collection[Run]) -> dict[str, Run]:
        """Return the run that was reset from each of these, by the id of the earlier one."""
        c = self.runs.c
        wanted = {(run.workflow_id, run.generation + 1) for run in runs}
        of_same_ids = sa.select(c.id, c.workflow_id, c.generation).where(
            c.workflow_id.in_({run.workflow_id for run in runs}),
            c.generation.in_({run.generation + 1 for run in runs}),
        )
        rows = op.get_bind().execute(of_same_ids) if runs else ()
        ids = [id for id, *place in rows if tuple(place) in wanted]
        return {run.tally["reset_from"]: run for run in (self.load(ids) if ids else ()) if "reset_from" in run.tally}

    def save(self, runs: Collection[Run]) -> None:
        run_rows = [
            {"run": run.id, "blocked": run.blocked, "in_doubt": run.in_doubt, "tally": _dump(run.tally)} for run in runs
        ]
        node_rows = [
            {"run": run.id, "node": node.seq, "tally": tally}
            for run in runs
            for node in run.nodes.values()
            if (tally := _dump(node.tally)) != node.stored
        ]
        run_id, seq, c = sa.bindparam("run", type_=sa.Text), sa.bindparam("node", type_=sa.Integer), self.nodes.c
        if run_rows:
            op.get_bind().execute(self.runs.update().where(self.runs.c.id == run_id), run_rows)
        if node_rows:
            op.get_bind().execute(self.nodes.update().where(c.run_id == run_id, c.seq == seq), node_rows)
