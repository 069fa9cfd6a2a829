"""Rate limits. Each node that has to wait books a start time, and each time that comes goes to the first in line."""

from orchestrator.coordinator import nodes
from orchestrator.coordinator.batch import Batch
from orchestrator.coordinator.limits import concurrency
from orchestrator.model.bounds import SECOND
from orchestrator.model.events import EventType
from orchestrator.model.spec import Kind
from orchestrator.model.state import TIMER_LANE, Booking, Node, Run, State, Waiter

LONG_LINE = 5 * SECOND


def within_rate(batch: Batch, run: Run, node: Node) -> bool:
    """Take the node's place under its rate limit, or book a later one and make it wait."""
    rate = node.spec.rate
    if rate is None or (node.spec.kind is Kind.START and node.tally.token):
        return True
    key = concurrency.key_for(batch, run, node, rate)
    cell = batch.cell(f"rate/{key}")
    cell.changed = True
    # Booked nodes wake a little unevenly. The spacing pays for that slack, so no period exceeds the count.
    slack = rate.per // 20
    spacing = -(-(rate.per + slack) // rate.count)
    tally, now = cell.tally, batch.now
    if tally.run_id and tally.booked > now + LONG_LINE and not concurrency.is_throttled(batch, tally.run_id):
        tally.booked = 0  # the end of the line was canceled, and its places must not keep new work waiting
    if now >= tally.next - slack and (node.tally.booked or now >= tally.booked):
        tally.next = max(tally.next, now) + spacing
        node.tally.booked, node.tally.booking = False, None
        return True
    place = max(tally.booked, tally.next, now)
    tally.booked, tally.run_id = place + spacing, concurrency.name_of(run, node)
    if not node.tally.booked:
        batch.record(run, EventType.THROTTLED, node, key)
    node.tally.booked = True
    if node.tally.booking is None:
        tally.arrived = max(now, tally.arrived + 1)
        node.tally.booking = Booking(key, tally.arrived)
    _wait(batch, run, node, place)
    return False


def _wait(batch: Batch, run: Run, node: Node, until: int | None) -> None:
    assert node.tally.booking
    nodes.wait(batch, run, node, until, State.THROTTLED)
    batch.rate_line(node.tally.booking.key).join(_waiter(run, node, node.tally.booking))


def _waiter(run: Run, node: Node, booking: Booking) -> Waiter:
    return Waiter(-node.spec.priority, booking.since, run.id, node.seq)


def first_in_line(batch: Batch, run: Run, node: Node) -> tuple[Run, Node]:
    """The node's booked time has come. If another is ahead of it in line, the two swap times. Returns the one to go."""
    assert node.spec.rate
    # A node that format 1 stored has no booking. It came before all that have one, and its time gives its order.
    booking = node.tally.booking or Booking(
        concurrency.key_for(batch, run, node, node.spec.rate), (node.due or 0) - 2**60
    )
    node.tally.booking = booking

    def if_waiting(waiter: Waiter) -> tuple[Run, Node] | None:
        other = batch.find_run(waiter.run_id)
        found = other and batch.node(other, waiter.seq)
        booked = found and found.state is State.THROTTLED and found.lane == TIMER_LANE and found.tally.booking
        return (other, found) if other and found and booked and booked.since == waiter.since else None

    line = batch.rate_line(booking.key)
    line.join(_waiter(run, node, booking))
    first_run, first = line.first(if_waiting) or (run, node)
    if first is not node:
        _wait(batch, run, node, first.due)
        cell = batch.cell(f"rate/{booking.key}")
        if cell.tally.run_id == concurrency.name_of(first_run, first):
            cell.tally.run_id, cell.changed = concurrency.name_of(run, node), True
    return first_run, first
