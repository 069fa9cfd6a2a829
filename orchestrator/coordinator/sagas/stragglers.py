"""Stragglers: attempts that have been given up, and that a live worker is still running.

Each has a hidden node, which its worker keeps alive as it would a lease. The node holds the step's concurrency slot
and keeps compensation waiting, until the handler ends, the worker is lost, or `LONGEST_WAIT` has passed.

A reset gives up the old run's attempts too. The new run gets a straggler for each, which belongs to its start node. No
worker renews that one, so it lasts until the handler ends or `LONGEST_WAIT` has passed.
"""

from orchestrator.coordinator import nodes, vouchers
from orchestrator.coordinator.batch import Batch
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Leased
from orchestrator.model.spec import FIRST_STRAGGLER, FORWARD, ROOT, Kind, StragglerSpec
from orchestrator.model.state import Node, NodeInfo, Run, State, Status

LONGEST_WAIT = 60 * SECOND


def _name(seq: int | None, token: int) -> str:
    return f"{seq}/{token}"


def add(batch: Batch, run: Run, step: Node, lease: int) -> None:
    """The step's running attempt has been given up, and its handler goes on."""
    spec = StragglerSpec(step.spec.name, step.spec.action, queue=step.spec.queue, owner=step.seq, limit=step.spec.limit)
    straggler = _put(batch, run, _name(step.seq, step.info.token), spec, step.info)
    straggler.slot, step.slot = step.slot, None
    renew(batch, run, straggler, lease)


def _put(batch: Batch, run: Run, name: str, spec: StragglerSpec, claim: NodeInfo) -> Node:
    info = NodeInfo(
        scheduled_at=batch.now, attempt=claim.attempt, token=claim.token, worker=claim.worker, process=claim.process
    )
    straggler = Node(FIRST_STRAGGLER - run.info.straggled, spec, info)
    run.info.straggled += 1
    run.info.stragglers[name] = straggler.seq
    nodes.put(batch, run, straggler)
    return straggler


def in_flight(batch: Batch, run: Run) -> dict[str, Node]:
    """Return the attempts that may yet take effect, by the names that a run which takes over gives them."""
    found = {
        f"{run.id}/{_name(node.seq, node.info.token)}": node
        for node in batch.open_nodes(run)
        if node.state is State.RUNNING and node.spec.kind is Kind.TASK and node.spec.role in FORWARD
    }
    for name, seq in run.info.stragglers.items():
        straggler = batch.node(run, seq)
        found[name if straggler.spec.owner == ROOT else f"{run.id}/{name}"] = straggler
    return found


def take_over(batch: Batch, run: Run, attempts: dict[str, Node]) -> None:
    """Make the compensation of a reset's new run wait for these attempts of earlier runs."""
    for name, node in attempts.items():
        spec = StragglerSpec(node.spec.name, node.spec.action, queue=node.spec.queue, owner=ROOT)
        nodes.wait(batch, run, _put(batch, run, name, spec, node.info), batch.now + LONGEST_WAIT)


def handler_ended(batch: Batch, run: Run, command: Leased[object]) -> None:
    """An attempt that was given up has ended, so neither its run nor one that took over need wait for it."""
    if straggler := find(batch, run, command):
        end(batch, run, straggler)
    later = batch.current(run.workflow_id) if run.status is not Status.RUNNING else None
    if later and (seq := later.info.stragglers.get(f"{run.id}/{_name(command.seq, command.token)}")):
        end(batch, later, batch.node(later, seq))


def keep_slot(batch: Batch, run: Run, step: Node) -> None:
    """An operator is ending a step. If its handler is running, the next in line must not start beside it."""
    if step.slot and step.state is State.RUNNING and step.spec.kind is not Kind.START:
        add(batch, run, step, max((step.due or 0) - batch.now, 1))


def find(batch: Batch, run: Run, command: Leased[object]) -> Node | None:
    seq = run.info.stragglers.get(_name(command.seq, command.token))
    return None if seq is None else batch.node(run, seq)


def renew(batch: Batch, run: Run, straggler: Node, lease: int) -> None:
    due, last = straggler.due or 0, _last_moment(straggler)
    if lease and due < last and batch.now + lease - due > lease // 4:
        nodes.wait(batch, run, straggler, min(batch.now + lease, last))


def expire(batch: Batch, run: Run, straggler: Node) -> None:
    voucher = vouchers.covering(batch, (run.id, straggler.spec.owner or 0, straggler.info.token), straggler.info)
    if voucher and batch.now < _last_moment(straggler):
        nodes.wait(batch, run, straggler, min(voucher.until, _last_moment(straggler)))
    else:
        end(batch, run, straggler)


def _last_moment(straggler: Node) -> int:
    return (straggler.info.scheduled_at or 0) + LONGEST_WAIT


def end(batch: Batch, run: Run, straggler: Node) -> None:
    run.info.stragglers = {name: seq for name, seq in run.info.stragglers.items() if seq != straggler.seq}
    nodes.free_slot(batch, run, straggler)
    nodes.move(batch, run, straggler, State.CANCELED)
    batch.idle.append(run)


def after_close(batch: Batch, run: Run) -> None:
    """End the stragglers of a closed run, except those that have a slot. A late success is recorded either way."""
    for straggler in batch.lookup(run)(list(run.info.stragglers.values())):
        if not straggler.slot:
            end(batch, run, straggler)
