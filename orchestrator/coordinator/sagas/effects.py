"""What is known about the effect of a step that has an undo: whether it stands, was undone, or is in doubt."""

from collections.abc import Iterator
from enum import Enum, auto

from msgspec.structs import replace

from orchestrator.coordinator.batch import Batch
from orchestrator.model import values
from orchestrator.model.errors import Invalid
from orchestrator.model.spec import OWNER, Kind, Role, UndoSpec
from orchestrator.model.state import FINAL, Node, Resolution, Run, State

STEPS = frozenset({Role.STEP, Role.ITEM, Role.INHERITED})
"""The roles of the nodes that can be undone."""


class Fate(Enum):
    NOTHING = auto()  # It had no effect, or this run no longer answers for it.
    STANDS = auto()
    UNDONE = auto()
    IN_DOUBT = auto()


def succeeded(step: Node) -> bool:
    return step.state is State.SUCCEEDED and not step.info.timed_out


def took_effect(step: Node) -> bool:
    return succeeded(step) or step.info.evidence is not None


def may_have_run(node: Node) -> bool:
    """Return whether an attempt that has not succeeded may have had its effect all the same."""
    attempted = node.spec.kind in (Kind.TASK, Kind.CLOSURE) and node.info.attempt > 0
    return node.info.in_doubt or ((attempted or node.info.receiver is not None) and node.state not in FINAL)


def has_begun(undo: Node) -> bool:
    return undo.info.attempt > 0 or undo.info.in_doubt or bool(undo.info.child or undo.info.receiver)


def is_half_done(undo: Node | None) -> bool:
    """Return whether the undo began, and was then neither finished nor skipped."""
    return undo is not None and has_begun(undo) and undo.state not in (State.SUCCEEDED, State.SKIPPED)


def may_be_reversed(step: Node, undo: Node | None) -> bool:
    """Return whether an undo has done some or all of its work. One that raced with a late success may have, too."""
    return step.info.half_undone or is_half_done(undo) or (undo is not None and undo.state is State.SUCCEEDED)


def was_waived(undo: Node | None) -> bool:
    """Return whether an operator skipped the undo. One that was never due has no key."""
    return undo is not None and undo.state is State.SKIPPED and undo.info.key is not None and not undo.info.halted


def fate(step: Node, undo: Node | None) -> Fate:
    info, evidence = step.info, step.info.evidence
    if info.resolution:
        return Fate.UNDONE if info.resolution is Resolution.UNDONE else Fate.NOTHING
    if step.spec.undo is None:
        return Fate.STANDS if info.partial else Fate.NOTHING
    if undo and undo.state is State.SUCCEEDED and not (evidence and evidence.event > (undo.info.event or 0)):
        return Fate.STANDS if undo.info.partial else Fate.UNDONE
    if is_half_done(undo) or info.half_undone:
        return Fate.IN_DOUBT
    if succeeded(step):
        return Fate.STANDS
    if evidence:  # A late success that nothing has acted on needs an operator, just as doubt does.
        return Fate.IN_DOUBT if evidence.event and not was_waived(undo) else Fate.STANDS
    return Fate.IN_DOUBT if may_have_run(step) else Fate.NOTHING


def with_undos(batch: Batch, run: Run) -> Iterator[tuple[Node, Node | None]]:
    """Return each step of the run, and the node of its undo if compensation has made one."""
    everything = batch.all_nodes(run)
    undos = {node.spec.owner: node for node in everything if node.spec.role is Role.UNDO}
    return ((node, undos.get(node.seq)) for node in everything if node.spec.role in STEPS)


def result_of(batch: Batch, run: Run, step: Node) -> str:
    evidence = step.info.evidence
    return (
        evidence.result
        if evidence and not succeeded(step)
        else batch.payloads.compose(values.result(batch.lookup(run), step))
    )


def bound_undo(batch: Batch, run: Run, step: Node, result: str | None = None) -> UndoSpec:
    """Return the step's undo with its arguments filled in, so that it means the same in any run."""
    undo = step.spec.undo
    assert undo
    given = Node(OWNER, step.spec, step.info, State.SUCCEEDED, result or result_of(batch, run, step))
    lookup = batch.lookup(run)
    inputs = values.inputs(lambda seqs: [given if seq == OWNER else lookup([seq])[0] for seq in seqs], undo.refs)
    return replace(undo, args=batch.payloads.fill(undo.args, inputs), refs=())


def portable(batch: Batch, run: Run, step: Node) -> UndoSpec | None:
    """Return the undo of a step that took effect, for a run in which the steps before it may give other results."""
    try:
        return step.spec.undo and bound_undo(batch, run, step)
    except Invalid:  # The undo will block when it is due, and say why.
        return step.spec.undo
