"""Concurrency and rate limits. A slot is a mark on a live node, so it ends when the node moves on."""

from collections.abc import Iterator
from hashlib import blake2s

from orchestrator.coordinator import nodes
from orchestrator.coordinator.batch import Batch, Slots
from orchestrator.model import documents, values
from orchestrator.model.bounds import SECOND
from orchestrator.model.errors import Conflict
from orchestrator.model.events import EventType
from orchestrator.model.failure import storable
from orchestrator.model.spec import ROOT, Kind, LimitSpec, Template
from orchestrator.model.state import SLOT_LANE, Node, Run, State, Status

LONGEST_KEY = 200
LONG_LINE = 5 * SECOND
FOR_GOOD = 2**62  # a cell that is booked until then is not swept away


class Deadlock(Conflict):
    """Every slot is held by a run that waits for a task or descendant in the same line."""


def key_of(scope: str, template: Template, args: str) -> str:
    if not template:
        return scope
    key = documents.render(template, args)
    if len(key) > LONGEST_KEY or not key.isprintable():
        key = f"{storable(key[:40])}~{blake2s(key.encode()).hexdigest()}"
    return f"{scope}/{key}"


def _key(batch: Batch, run: Run, node: Node, limit: LimitSpec) -> str:
    return key_of(limit.scope, limit.key, values.arguments(batch.lookup(run), node))


def _slots(batch: Batch, key: str) -> Slots:
    if key not in batch.slots:
        # The cell is read first, so its version covers the count.
        batch.slots[key] = Slots(batch.cell(SLOT_LANE + key), batch.source.holders(key))
    slots = batch.slots[key]
    slots.cell.changed = True
    return slots


def admit(batch: Batch, run: Run, node: Node) -> bool:
    """Give the node a slot, or put it in line for one."""
    limit = node.spec.limit
    if limit is None or node.slot:
        return True
    key = _key(batch, run, node, limit)
    slots = _slots(batch, key)
    lane = SLOT_LANE + key
    # While a deploy changes a limit, there can be room for this node though an earlier one has to wait.
    if slots.holders < limit.count and key not in batch.freed and not (slots.holders and _head(batch, slots, lane)):
        slots.holders += 1
        node.slot = key
        batch.change(run, node)
        return True
    _refuse_deadlock(batch, run, node, slots, limit.count, key)
    place = slots.cell.tally.next = max(batch.now, slots.cell.tally.next + 1)
    nodes.move(batch, run, node, State.THROTTLED, lane, place)
    batch.record(run, EventType.THROTTLED, node, key)
    slots.joined.append((run.id, node.seq))
    return False


def _refuse_deadlock(batch: Batch, run: Run, node: Node, slots: Slots, count: int, key: str) -> None:
    """Note the holders that cannot close until this node has had a slot. If that is all of them, refuse it."""
    stalled = {holder.id: _name(run, node) for holder in _waiting_for(batch, run) if _holds(batch, holder, key)}
    if not stalled:
        return
    tally = slots.cell.tally
    for holder_id, waiter in tally.stalled.items():
        holder = batch.find_run(holder_id)
        if holder and _holds(batch, holder, key) and _is_throttled(batch, waiter):
            stalled[holder_id] = waiter
    if len(stalled) >= count:
        raise Deadlock(
            f"It needs a slot of limit {key!r}, but every slot ({count}) is held by a run that waits for a child "
            "or task with the same key. Give that another key, or raise the limit."
        )
    tally.stalled, tally.booked = stalled, FOR_GOOD


def _waiting_for(batch: Batch, run: Run) -> Iterator[Run]:
    """The run, and the ancestors that cannot close before it does."""
    waiting: Run | None = run
    while waiting:
        yield waiting
        link = waiting.tally.parent
        waiting = batch.find_run(waiting.parent_run_id) if waiting.parent_run_id and link and link.waits else None


def _holds(batch: Batch, run: Run, key: str) -> bool:
    return run.status is Status.RUNNING and run.tally.limited and batch.node(run, ROOT).slot == key


def _name(run: Run, node: Node) -> str:
    return f"{run.id}/{node.seq}"


def _is_throttled(batch: Batch, name: str) -> bool:
    run_id, _, seq = name.rpartition("/")
    run = batch.find_run(run_id)
    return run is not None and run.status is Status.RUNNING and batch.node(run, int(seq)).state is State.THROTTLED


def hand_on(batch: Batch, key: str) -> list[tuple[Run, Node]]:
    """A slot was freed. Give it to the head of the line, and return the nodes that now hold one."""
    slots = _slots(batch, key)
    slots.holders -= 1
    admitted = []
    while waiter := _head(batch, slots, SLOT_LANE + key):
        run, node = waiter
        if node.spec.limit and slots.holders >= node.spec.limit.count:
            break
        slots.holders += 1
        node.slot = key
        nodes.move(batch, run, node, State.THROTTLED)
        admitted.append(waiter)
    else:
        slots.cell.tally.stalled, slots.cell.tally.booked = {}, 0
    return admitted


def _head(batch: Batch, slots: Slots, lane: str) -> tuple[Run, Node] | None:
    while True:
        if not slots.line and slots.read_to is not None:
            stored = batch.source.waiters(lane, slots.read_to)
            slots.read_to = stored[-1][2] if stored else None
            slots.line.extend((run_id, seq) for run_id, seq, _ in stored)
        line = slots.line or slots.joined
        if not line:
            return None
        run = batch.find_run(line[0][0])
        if run and (node := batch.node(run, line[0][1])).lane == lane:
            return run, node
        line.popleft()


def within_rate(batch: Batch, run: Run, node: Node) -> bool:
    """Take the node's place under its rate limit, or book a later one and make it wait."""
    rate = node.spec.rate
    if rate is None or (node.spec.kind is Kind.START and node.tally.token):
        return True
    key = _key(batch, run, node, rate)
    cell = batch.cell(f"rate/{key}")
    cell.changed = True
    # Booked nodes wake a little unevenly. The spacing pays for that slack, so no period exceeds the count.
    slack = rate.per // 20
    spacing = -(-(rate.per + slack) // rate.count)
    tally, now = cell.tally, batch.now
    if tally.run_id and tally.booked > now + LONG_LINE and not _is_throttled(batch, tally.run_id):
        tally.booked = 0  # the end of the line was canceled, and its places must not keep new work waiting
    if now >= tally.next - slack and (node.tally.booked or now >= tally.booked):
        tally.next = max(tally.next, now) + spacing
        node.tally.booked = False
        return True
    place = max(tally.booked, tally.next, now)
    tally.booked, tally.run_id = place + spacing, _name(run, node)
    if not node.tally.booked:
        batch.record(run, EventType.THROTTLED, node, key)
    node.tally.booked = True
    nodes.wait(batch, run, node, place, State.THROTTLED)
    return False
