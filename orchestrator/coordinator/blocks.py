"""Keeps `Run.blocked` up to date. A node counts as blocked from when it blocks until it has got past the cause."""

from msgspec.structs import replace

from orchestrator.coordinator import troubles
from orchestrator.coordinator.batch import Batch
from orchestrator.model.events import EventType
from orchestrator.model.failure import Failure
from orchestrator.model.hooks import Change, Happening
from orchestrator.model.spec import ROOT, Kind
from orchestrator.model.state import Node, Run, State


def _reason(node: Node) -> str | None:
    """Return why the node is blocked.

    An open node's failure says so, except that a map also keeps an item's failure.
    """
    failure = node.info.failure
    if failure is None or (node.spec.kind is Kind.MAP and node.state is not State.BLOCKED):
        return None
    return str(replace(failure, node=node.spec.name))


def note_cause(batch: Batch, run: Run, node: Node, failure: Failure) -> None:
    """The node has just become blocked. The history records each cause once, however often it is tried again."""
    before, node.info.failure = node.info.failure, failure
    if before is None or (before.type, before.message) != (failure.type, failure.message):
        batch.record(run, EventType.BLOCKED, node, failure=failure)
        troubles.note(batch, run, node, failure, is_blocked=True)
        if not run.blocked:
            batch.happenings.append(Happening(run, Change.BLOCKED, replace(failure, node=node.spec.name)))
    run.blocked = _reason(node)


def end_recheck(batch: Batch, run: Run, node: Node) -> None:
    """A claim of a blocked node has turned out to be a real attempt, so the history now gets its start."""
    if node.info.rechecking:
        node.info.rechecking = False
        batch.record(run, EventType.STARTED, node)
        batch.change(run, node)


def clear(batch: Batch, run: Run, node: Node) -> None:
    """An open node has got past whatever blocked it. The run stays blocked if another node has not."""
    end_recheck(batch, run, node)
    if reason := _reason(node):
        node.info.failure, node.info.rechecks = None, 0
        batch.change(run, node)
        if run.blocked == reason:
            refresh(batch, run)


def refresh(batch: Batch, run: Run) -> None:
    # Nodes are mostly mended in order, so naming the last one saves a search for each of the others.
    run.blocked = next(filter(None, map(_reason, reversed(batch.open_nodes(run)))), None) or set_aside_reason(run)
    batch.touch(run)


def set_aside_reason(run: Run) -> str | None:
    return next((entry.reason for entry in run.set_aside.values()), None)


def recover(batch: Batch, run: Run, node: Node) -> None:
    """The node has moved, so if the reaper had set it aside, the engine can handle it again."""
    # The reaper sets the start node aside for a claim that it cannot read. If that node waits for nothing, any move
    # clears it.
    recovered = [
        seq for seq in run.set_aside if seq == node.seq or (seq == ROOT and not batch.node(run, ROOT).waitlist)
    ]
    reasons = [run.set_aside.pop(seq).reason for seq in recovered]
    if run.blocked in reasons:
        run.blocked = set_aside_reason(run)
        if not run.blocked:
            refresh(batch, run)
