"""Whether a graph has a way to go on when a wait times out, or when a step that has lost a race fails."""

from collections.abc import Callable

from orchestrator.coordinator.batch import Batch
from orchestrator.model.failure import Failure
from orchestrator.model.spec import ROOT, Join, On, Role
from orchestrator.model.state import Node, Run, State


def has_branch(node: Node, outcome: On) -> bool:
    return any(edge.on is outcome for edge in node.spec.edges)


def timeout_of(gate: Node) -> Failure:
    return Failure("SignalTimeout", f"No {gate.spec.action!r} signal came in time.", node=gate.spec.name)


def may_time_out(batch: Batch, run: Run, gate: Node) -> bool:
    """Return whether the wait can time out without failing. A script is told of the timeout, and decides for itself."""
    if gate.spec.role is not Role.STEP:
        return False
    if gate.spec.yield_number or has_branch(gate, On.TIMED_OUT):
        return True
    return not has_branch(gate, On.FAILED) and may_be_absorbed(batch, run, gate)


def lapse_behind(node: Node) -> int | None:
    """Return the wait whose unhandled timeout is the reason why this settled node's edges are not taken."""
    if node.state is State.SKIPPED:
        return node.info.lapsed
    timed_out = node.state is State.SUCCEEDED and node.info.timed_out
    return node.seq if timed_out and not has_branch(node, On.TIMED_OUT) else None


def may_be_absorbed(batch: Batch, run: Run, node: Node) -> bool:
    """Return whether a skip of this node would meet a join that can do without it, whichever way the skip spreads."""
    return _always_meets(batch, run, node, lambda join: join.spec.join is not Join.ALL)


def is_outrun(batch: Batch, run: Run, node: Node) -> bool:
    """Return whether the node feeds only races that other branches have already won."""
    return _always_meets(batch, run, node, lambda join: join.spec.join is Join.ANY and join.info.taken is not None)


def is_asked_by_a_loser(batch: Batch, run: Run, effect: Node) -> bool:
    """Return whether the handler that asked for this effect ended after every race that it feeds was won."""
    step = batch.node(run, effect.spec.owner or ROOT)
    ended = step.info.closed_event or 0
    if step.spec.role is Role.ITEM:
        step = batch.node(run, step.spec.owner or ROOT)

    def was_won(join: Node) -> bool:
        return join.spec.join is Join.ANY and join.info.taken is not None and (join.info.closed_event or ended) < ended

    return step.spec.role is Role.STEP and _always_meets(batch, run, step, was_won)


def _always_meets(batch: Batch, run: Run, first: Node, wanted: Callable[[Node], bool]) -> bool:
    lookup, seen, ahead = batch.lookup(run), {first.seq}, [first]
    while ahead:
        node = ahead.pop()
        if not node.spec.edges or node.seq == run.info.result:
            return False
        targets = {edge.target for edge in node.spec.edges} - seen
        seen |= targets
        ahead += (target for target in lookup(sorted(targets)) if not wanted(target))
    return True
