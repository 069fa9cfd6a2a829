"""Says in one sentence what an open run waits for."""

from orchestrator.client.times import to_time
from orchestrator.model.bounds import SECOND
from orchestrator.model.fleet import Duty, Presence
from orchestrator.model.spec import ROOT, Kind, Role
from orchestrator.model.state import FINAL, LEASE_LANE, SLOT_LANE, TIMER_LANE, Node, Run, State

MOST_NAMED = 3
OVERDUE = 5 * SECOND


def unserved(workers: list[Presence], queue: str, kind: Kind, action: str) -> str | None:
    """Why none of these live workers can take the work. `action` is a task or, for other kinds, a workflow."""
    serving = [worker for worker in workers if worker.serves(queue)]
    if not serving:
        return f"no worker serves queue {queue}"
    if not any(action in (worker.tasks if kind is Kind.TASK else worker.workflows) for worker in serving):
        return f"no worker on queue {queue} knows the {'task' if kind is Kind.TASK else 'workflow'} {action}"
    return None


def sentence(run: Run, nodes: list[Node], alive: list[Presence] | None, now: int) -> str:
    """`alive` is None where the caller itself does all the work."""
    if run.blocked:
        remedy = ""
        if stuck := next((node for node in nodes if node.state is State.BLOCKED), None):
            is_undo = stuck.spec.role is Role.UNDO
            remedy = " until an operator retries or skips it" if is_undo else " until mended code is deployed"
        return f"Blocked{remedy}: {_line(run.blocked, 500)}."
    if run.tally.paused:
        return "Paused: no task starts until it is resumed."
    under_way = [node for node in nodes if node.state not in FINAL and node.state is not State.PENDING]
    waits = [
        (_hindrance(run, node, alive, now), what) for node in under_way if (what := _wait_of(run, node)) is not None
    ]
    waits.sort(key=lambda wait: wait[0] is None)
    named = [f"{what}, but {hindrance}" if hindrance else what for hindrance, what in waits[:MOST_NAMED]]
    named += ["more"] * (len(waits) > MOST_NAMED)
    listed = "; and for ".join(named) or "its next step"
    if run.tally.ending:
        doing = "Undoing its steps" if run.tally.compensating else "Stopping"
        return f"{doing} before it ends {run.tally.ending}, and waiting for {listed}."
    return f"Waiting for {listed}."


def _wait_of(run: Run, node: Node) -> str | None:
    spec, tally = node.spec, node.tally
    name = f"workflow {run.workflow}" if node.seq == ROOT else spec.name
    if node.state is State.READY:
        return f"a worker on queue {spec.queue} to take {name}"
    if node.state is State.RUNNING:
        attempt = f"attempt {tally.attempt} of " if tally.attempt > 1 else ""
        return f"{attempt}{name} to finish on worker {tally.worker}"
    if node.state is State.BACKOFF:
        cause = f", after {_line(str(tally.errors[-1].failure), 200)}" if tally.errors else ""
        return f"attempt {tally.attempt + 1} of {name} at {_clock(node.due)}{cause}"
    if node.state is State.THROTTLED:
        if node.lane == TIMER_LANE:
            return f"the rate limit to let {name} start at {_clock(node.due)}"
        return f"a free slot of limit {(node.lane or '').removeprefix(SLOT_LANE)} for {name}"
    return _rest_of(node, name) if node.state is State.WAITING else None


def _rest_of(node: Node, name: str) -> str | None:
    kind = node.spec.kind
    until = "" if node.due is None else f" until {_clock(node.due)}"
    if kind is Kind.GATE:
        return f"the signal {node.spec.action}{until}"
    if kind is Kind.CONDITION:
        return f"a signal that meets the script's condition{until}"
    if kind is Kind.TIMER:
        return f"the timer {name}{until}"
    if kind is Kind.CHILD:
        return f"the child workflow {node.tally.child}"
    if node.due is not None:
        return f"the delayed start of {name} at {_clock(node.due)}"
    return None  # a map or a script, whose own nodes say more


def _hindrance(run: Run, node: Node, alive: list[Presence] | None, now: int) -> str | None:
    if alive is None:
        return None
    if node.state is State.READY:
        spec = node.spec
        return unserved(alive, spec.queue, spec.kind, spec.action if spec.kind is Kind.TASK else run.workflow)
    overdue = node.lane in (TIMER_LANE, LEASE_LANE) and (node.due or now) < now - OVERDUE
    if overdue and not any(one.duty is Duty.REAPER for one in alive):
        lapsed = "its lease has lapsed" if node.lane == LEASE_LANE else "that time has passed"
        return f"{lapsed} and no reaper is running"
    return None


def _clock(micros: int | None) -> str:
    return f"{to_time(micros or 0):%Y-%m-%d %H:%M:%S} UTC"


def _line(text: str, most: int) -> str:
    line = " ".join(text.split()).rstrip(".")
    return line if len(line) <= most else line[:most] + ".."
