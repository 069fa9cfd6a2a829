"""Work that a change gives rise to, but that is left for a later transaction.

A caller's transaction may stay open for long, so it changes only the run that the caller named. And while it is open,
no other transaction can change that run. In both cases the work that would reach across runs is written down, and
`timers.follow_up` does it soon afterwards.
"""

from orchestrator.coordinator import nodes
from orchestrator.coordinator.batch import Batch
from orchestrator.model.bounds import SECOND
from orchestrator.model.spec import FOLLOW_UP, Role, TimerSpec
from orchestrator.model.state import TIMER_WAITLIST, UNSENT_WAITLIST, FollowUp, Node, NodeInfo, Run, State

RETRY_AFTER = SECOND // 4


def of(batch: Batch, run: Run) -> FollowUp:
    """Return the run's list of such work, for the caller to add to. A hidden node makes the reaper come back to it."""
    run.info.follow_up = run.info.follow_up or FollowUp()
    hold(batch, run, hidden_node(batch, run, FOLLOW_UP))
    return run.info.follow_up


def hidden_node(batch: Batch, run: Run, seq: int) -> Node:
    batch.load_nodes([(run.id, seq)])
    if seq not in run.nodes:
        nodes.put(batch, run, Node(seq, TimerSpec("follow-up", role=Role.HOOK), NodeInfo()))
    return run.nodes[seq]


def hold(batch: Batch, run: Run, node: Node) -> None:
    """The node begins once the caller has committed, or is tried again shortly if it has met a locked run."""
    if batch.confined:
        nodes.move(batch, run, node, State.HELD, UNSENT_WAITLIST, batch.now)
    else:
        nodes.move(batch, run, node, State.HELD, TIMER_WAITLIST, batch.now + RETRY_AFTER)
