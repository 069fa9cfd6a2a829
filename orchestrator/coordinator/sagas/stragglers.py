"""Stragglers: attempts that have timed out, and that a live worker is still running.

Each has a hidden node, which its worker keeps alive as it would a lease. The node holds the step's concurrency slot
and keeps compensation waiting, until the handler ends, the worker is lost, or `LONGEST_WAIT` has passed.
"""

from orchestrator.coordinator import nodes
from orchestrator.coordinator.batch import Batch
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Leased
from orchestrator.model.spec import FIRST_STRAGGLER, StragglerSpec
from orchestrator.model.state import Node, NodeInfo, Run, State

LONGEST_WAIT = 60 * SECOND


def _name(seq: int | None, token: int) -> str:
    return f"{seq}/{token}"


def add(batch: Batch, run: Run, step: Node, lease: int) -> None:
    """The step's running attempt has timed out, and its handler goes on."""
    info, claim = run.info, step.info
    spec = StragglerSpec(step.spec.name, step.spec.action, queue=step.spec.queue, owner=step.seq, limit=step.spec.limit)
    held = NodeInfo(scheduled_at=batch.now, attempt=claim.attempt, token=claim.token, worker=claim.worker)
    straggler = Node(FIRST_STRAGGLER - info.straggled, spec, held, slot=step.slot)
    step.slot = None
    info.straggled += 1
    info.stragglers[_name(step.seq, claim.token)] = straggler.seq
    nodes.put(batch, run, straggler)
    renew(batch, run, straggler, lease)


def find(batch: Batch, run: Run, command: Leased[object]) -> Node | None:
    seq = run.info.stragglers.get(_name(command.seq, command.token))
    return None if seq is None else batch.node(run, seq)


def renew(batch: Batch, run: Run, straggler: Node, lease: int) -> None:
    due, last = straggler.due or 0, (straggler.info.scheduled_at or 0) + LONGEST_WAIT
    if due < last and batch.now + lease - due > lease // 4:
        nodes.wait(batch, run, straggler, min(batch.now + lease, last))


def end(batch: Batch, run: Run, straggler: Node) -> None:
    del run.info.stragglers[_name(straggler.spec.owner, straggler.info.token)]
    nodes.free_slot(batch, run, straggler)
    nodes.move(batch, run, straggler, State.CANCELED)
    batch.idle.append(run)


def after_close(batch: Batch, run: Run) -> None:
    """Only those that hold a slot still matter. A late success counts with or without its straggler."""
    for straggler in batch.lookup(run)(list(run.info.stragglers.values())):
        if not straggler.slot:
            end(batch, run, straggler)
