"""Signals and the gates that wait for them."""

from orchestrator.coordinator import branches, fixing, nodes
from orchestrator.coordinator.batch import Batch
from orchestrator.model.bounds import MAX_SIGNAL_NAMES
from orchestrator.model.commands import Delivery
from orchestrator.model.errors import TooLarge
from orchestrator.model.events import EventType
from orchestrator.model.spec import ROOT, Kind
from orchestrator.model.state import Node, Run, State, Status, StoredSignal


def is_repeat(batch: Batch, workflow_id: str, delivery: Delivery) -> bool:
    key = delivery.key
    if key is None or (delivery.own_key and not batch.repeated):
        return False
    in_batch = (workflow_id, delivery.name, key) in batch.signal_keys
    return in_batch or batch.source.signaled_with(workflow_id, delivery.name, key)


def unconsumed(run: Run, name: str) -> int:
    stored, consumed = run.tally.inbox.get(name, (0, 0))
    return stored - consumed


def deliver(batch: Batch, run: Run, delivery: Delivery) -> None:
    name = delivery.name
    if name not in run.tally.inbox and len(run.tally.inbox) >= MAX_SIGNAL_NAMES:
        raise TooLarge(f"A run may receive signals of {MAX_SIGNAL_NAMES} different names.", "signal")
    if delivery.merge and unconsumed(run, name):
        return
    if delivery.unchecked and not run.tally.script and name not in run.tally.unchecked_signals:
        run.tally.unchecked_signals.append(name)
    signal = store(batch, run, name, delivery.payload, delivery.key, batch.now)
    for seq in list(run.tally.gates.get(name, ())):
        gate = batch.node(run, seq)
        if gate.due is None or batch.now < gate.due:
            _pass_gate(batch, run, gate, signal)
            return
        time_out(batch, run, gate)  # the deadline decides, however late its timer is
    if run.tally.script and name in run.tally.script.handles:
        rouse_script(batch, run)


def store(batch: Batch, run: Run, name: str, payload: str, key: str | None, at: int) -> StoredSignal:
    counts = run.tally.inbox.setdefault(name, [0, 0])
    signal = StoredSignal(run.id, name, counts[0], run.workflow_id, payload, key, at)
    counts[0] += 1
    if key is not None:
        batch.signal_keys.add((run.workflow_id, name, key))
    batch.put_signal(run, signal)
    if run.status is not Status.RESERVED:
        announce(batch, run, signal)
    return signal


def announce(batch: Batch, run: Run, signal: StoredSignal) -> None:
    signal.event = batch.record(run, EventType.SIGNAL, name=signal.name)
    batch.put_signal(run, signal)


def of_run(batch: Batch, run: Run, consumed_too: bool = False) -> list[StoredSignal]:
    """The run's signals in the order that they came."""
    found = [
        signal
        for name, (stored, consumed) in run.tally.inbox.items()
        for signal in batch.stored_signals(run, name, 0 if consumed_too else consumed, stored - 1)
    ]
    return sorted(found, key=lambda signal: (signal.event, signal.at, signal.seq))


def oldest(batch: Batch, run: Run, name: str, count: int = 1) -> list[StoredSignal]:
    """The first unconsumed signals of a name."""
    stored, consumed = run.tally.inbox.get(name, (0, 0))
    return batch.stored_signals(run, name, consumed, min(stored, consumed + count) - 1)


def consume(batch: Batch, run: Run, signal: StoredSignal, consumer: int) -> None:
    signal.consumer = consumer
    run.tally.inbox[signal.name][1] += 1
    batch.put_signal(run, signal)


def is_outrun(batch: Batch, run: Run, gate: Node) -> bool:
    """Whether another gate that is about to open has a signal that came before this one's."""
    name = gate.spec.action
    if not batch.reached or not unconsumed(run, name):
        return False
    mine = oldest(batch, run, name)[0].event
    earlier = {other for other in run.tally.inbox if any(s.event < mine for s in oldest(batch, run, other))}
    return bool(earlier) and any(
        other is run and node.spec.kind is Kind.GATE and node.state is State.PENDING and node.spec.action in earlier
        for other, node in batch.reached
    )


def open_gate(batch: Batch, run: Run, gate: Node) -> None:
    name, timeout = gate.spec.action, gate.spec.timeout
    if early := oldest(batch, run, name):
        _pass_gate(batch, run, gate, early[0])
        return
    run.tally.gates.setdefault(name, []).append(gate.seq)
    opened = gate.tally.scheduled_at or batch.now
    nodes.wait(batch, run, gate, None if timeout is None else opened + timeout)


def _pass_gate(batch: Batch, run: Run, gate: Node, signal: StoredSignal) -> None:
    consume(batch, run, signal, gate.seq)
    if signal.name in run.tally.unchecked_signals:
        fixing.note_unchecked(batch, run, gate)
    nodes.settle(batch, run, gate, State.SUCCEEDED, signal.payload)


def time_out(batch: Batch, run: Run, gate: Node) -> None:
    gate.tally.timed_out = True
    if branches.may_time_out(batch, run, gate):
        nodes.settle(batch, run, gate, State.SUCCEEDED)
    else:
        nodes.fail(batch, run, gate, branches.timeout_of(gate))


def rouse_script(batch: Batch, run: Run) -> None:
    """A script has news. If it is already awake, its decision will find the news."""
    root = batch.node(run, ROOT)
    if root.state is State.WAITING:
        if run.tally.paused:
            nodes.move(batch, run, root, State.HELD)
        else:
            nodes.make_ready(batch, run, root)
