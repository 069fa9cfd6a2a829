"""Claims, leases, outcomes and retries."""

from random import Random

from orchestrator.coordinator import advance, nodes, runs, scripts, signals, slots
from orchestrator.coordinator.batch import Batch
from orchestrator.model import values
from orchestrator.model.bounds import MAX_NODES, SECOND
from orchestrator.model.commands import (
    Attempt,
    Claim,
    Claimant,
    Claimed,
    Finish,
    Finished,
    Held,
    NodeId,
    Outcome,
    Renew,
    Renewal,
    Resend,
    Verdict,
    Wake,
)
from orchestrator.model.errors import Invalid
from orchestrator.model.events import EventType
from orchestrator.model.failure import Failure
from orchestrator.model.spec import FORWARD, Kind, RetrySpec, Role
from orchestrator.model.state import LEASE_LANE, TIMER_LANE, FailedAttempt, Node, Run, State, Status

MAX_LOSSES = 5
SPREAD = 3 * SECOND // 2
ERRORS_ON_NODE = 20
TIMEOUT_GRACE = SECOND  # the worker reports a timeout itself, unless it is stuck or gone


def timed_out(timeout: int) -> Failure:
    return Failure("Timeout", f"The attempt took longer than its timeout of {timeout / SECOND:g} s.")


def claim(batch: Batch, command: Claim) -> Claimed:
    attempts: list[Attempt] = []
    unknown: list[NodeId] = []
    for node_id in command.nodes:
        found = batch.find_node(node_id)
        if found is None or found[1].state is not State.READY:
            continue
        if not _knows(command.claimant, *found):
            unknown.append(node_id)
        elif attempt := _take(batch, *found, command.claimant):
            attempts.append(attempt)
        advance.drain(batch)
    return Claimed(attempts, unknown)


def _knows(claimant: Claimant, run: Run, node: Node) -> bool:
    if node.spec.kind is Kind.TASK:
        return node.spec.action in claimant.tasks
    return run.workflow in claimant.workflows


def _take(batch: Batch, run: Run, node: Node, claimant: Claimant) -> Attempt | None:
    spec, tally = node.spec, node.tally
    if run.tally.paused and spec.role in FORWARD:
        advance.hold(batch, run, node)
        return None
    try:
        args = values.arguments(batch.lookup(run), node) if spec.refs else spec.args
        if spec.rate and not slots.within_rate(batch, run, node):
            return None
    except Invalid as error:
        nodes.fail(batch, run, node, Failure("Invalid", f"Its arguments cannot be made. {error}"))
        return None
    batch.waits.append((spec.queue, batch.now - (node.due or batch.now)))
    tally.token += 1
    tally.started_at, tally.worker = batch.now, claimant.id
    if spec.kind is not Kind.START:
        tally.attempt += 1
        batch.record(run, EventType.STARTED, node)
    nodes.move(batch, run, node, State.RUNNING, LEASE_LANE, _lease_end(batch, node, claimant.lease))
    return Attempt(
        run.id,
        node.seq,
        tally.token,
        spec.kind,
        spec.action,
        args,
        tally.attempt,
        values.idempotency_key(run, node),
        spec.name,
        spec.queue,
        None if spec.kind is Kind.START else spec.timeout,
        run.workflow,
        run.workflow_id,
        run.parent_workflow_id,
        tally.progress,
        run.tally.trace,
        scripts.view(batch, run, node) if run.tally.script or spec.kind is Kind.START else None,
    )


def _attempt_deadline(node: Node) -> int | None:
    if node.spec.timeout is None or node.spec.kind is Kind.START:
        return None
    return (node.tally.started_at or 0) + node.spec.timeout + TIMEOUT_GRACE


def _lease_end(batch: Batch, node: Node, lease: int) -> int:
    deadline = _attempt_deadline(node)
    return batch.now + lease if deadline is None else min(batch.now + lease, deadline)


def _go_on(batch: Batch, claimant: Claimant | None) -> Attempt | None:
    """Finish the transition, and claim one of the nodes that it made ready."""
    advance.drain(batch)
    attempt = None
    for run, node in batch.readied if claimant else ():
        assert claimant
        serves = claimant.queues is None or node.spec.queue in claimant.queues
        if node.state is State.READY and serves and _knows(claimant, run, node):
            attempt = _take(batch, run, node, claimant)
            advance.drain(batch)
            break
    batch.readied.clear()
    return attempt


def _held(batch: Batch, command: Held[object]) -> tuple[Run, Node] | None:
    found = batch.find_node((command.run_id, command.seq))
    if found and found[1].state is State.RUNNING and found[1].tally.token == command.token:
        return found
    return None


def finish(batch: Batch, command: Finish) -> Finished:
    held = _held(batch, command)
    if held is None:
        return Finished(accepted=False)
    run, node = held
    outcome, decided = command.outcome, False
    if node.spec.kind is Kind.TASK and outcome.verdict is not Verdict.RELEASED:
        batch.durations.append((node.spec.action, batch.now - (node.tally.started_at or batch.now)))
    if node.spec.kind is Kind.START and outcome.decision:
        decided = scripts.decide(batch, run, node, outcome.decision)
    else:
        _record(batch, run, node, outcome)
        if outcome.decision:
            decided = scripts.decide_ahead(batch, run, node, outcome.decision)
    return Finished(True, decided, _go_on(batch, command.claimant))


def _record(batch: Batch, run: Run, node: Node, outcome: Outcome) -> None:
    verdict, failure = outcome.verdict, outcome.failure
    if verdict is Verdict.SUCCEEDED:
        _succeed(batch, run, node, outcome)
    elif verdict is Verdict.SKIPPED:
        node.tally.in_doubt = False
        nodes.settle(batch, run, node, State.SKIPPED)
    elif failure is None:
        if node.spec.kind is not Kind.START:
            batch.record(run, EventType.RELEASED, node)
            node.tally.attempt -= 1
            node.tally.in_doubt |= verdict is Verdict.INTERRUPTED
        _try_again(batch, run, node)
    elif verdict is Verdict.BLOCKED:
        scripts.block(batch, run, node, failure)
    elif verdict is Verdict.ERRED:
        _err(batch, run, node, failure)
    else:
        _note(batch, run, node, failure)
        nodes.fail(batch, run, node, failure, in_doubt=verdict is Verdict.UNSTORABLE)


def _succeed(batch: Batch, run: Run, node: Node, outcome: Outcome) -> None:
    if outcome.effects and run.tally.size + len(outcome.effects) > MAX_NODES:
        failure = Failure("TooLarge", f"Its children and signals would take the run past {MAX_NODES:,} nodes.")
        nodes.fail(batch, run, node, failure, in_doubt=True)
        return
    if outcome.plan:
        runs.lay_out(batch, run, node, outcome.plan)
    for index, effect in enumerate(outcome.effects):
        spec = nodes.owned(effect, node, Role.EFFECT, f"{node.spec.name}>{effect.action}[{index}]")
        [added] = nodes.add(batch, run, [spec])
        if spec.kind is Kind.CHILD and _unwanted(batch, run, node):
            nodes.halt(batch, run, added)
        else:
            batch.reached.append((run, added))
    batch.messages += outcome.messages
    if node.spec.kind is Kind.CLOSURE:
        run.blocked = None
    nodes.settle(batch, run, node, State.SUCCEEDED, outcome.output)
    if outcome.at is not None:
        node.tally.closed_at = outcome.at


def _unwanted(batch: Batch, run: Run, node: Node) -> bool:
    """Whether the node's run, or its map, is stopping."""
    spec = node.spec
    if run.tally.ending:
        return spec.role in FORWARD
    if spec.role is Role.ITEM and spec.owner is not None:
        owner = batch.node(run, spec.owner)
        return owner.state is not State.WAITING or owner.tally.failure is not None
    return False


def _try_again(batch: Batch, run: Run, node: Node) -> None:
    if _unwanted(batch, run, node):
        nodes.halt(batch, run, node)
    else:
        nodes.make_ready(batch, run, node)


def _note(batch: Batch, run: Run, node: Node, failure: Failure) -> None:
    tally = node.tally
    tally.errors = (*tally.errors[1 - ERRORS_ON_NODE :], FailedAttempt(tally.attempt, batch.now, failure))
    batch.record(run, EventType.ATTEMPT_FAILED, node, failure=failure)


def _err(batch: Batch, run: Run, node: Node, failure: Failure) -> None:
    _note(batch, run, node, failure)
    retry, tally = node.spec.retry, node.tally
    tally.failures += 1
    if 0 < retry.attempts <= tally.failures:
        nodes.fail(batch, run, node, failure, in_doubt=True)
    elif _unwanted(batch, run, node):
        nodes.halt(batch, run, node)
    else:
        _back_off(batch, run, node, backoff(retry, tally.failures, _jitter(run, node)))


def _back_off(batch: Batch, run: Run, node: Node, delay: int) -> None:
    if node.spec.kind is not Kind.START:
        nodes.free_slot(batch, run, node)
    nodes.wait(batch, run, node, batch.now + delay, State.BACKOFF)


def _jitter(run: Run, node: Node) -> float:
    return Random(f"{run.id} {node.seq} {node.tally.token}").random()


def backoff(retry: RetrySpec, failures: int, jitter: float) -> int:
    """Never shorter than the policy says, and up to a tenth longer."""
    try:
        delay = min(retry.delay * retry.factor ** (failures - 1), retry.max_delay)
    except OverflowError:
        delay = retry.max_delay
    return int(delay * (1 + jitter / 10))


def _expire(batch: Batch, run: Run, node: Node) -> None:
    deadline = _attempt_deadline(node)
    if deadline is not None and node.due == deadline:
        _err(batch, run, node, timed_out(node.spec.timeout or 0))
        return
    tally = node.tally
    tally.losses += 1
    failure = Failure("WorkerLost", f"Worker {tally.worker} stopped renewing its lease (loss {tally.losses}).")
    _note(batch, run, node, failure)
    if tally.losses == 1 or (tally.losses < MAX_LOSSES and _unwanted(batch, run, node)):
        _try_again(batch, run, node)
    elif tally.losses < MAX_LOSSES:
        # One of the tasks that were lost together may be the cause. Apart, the quick ones escape it.
        _back_off(batch, run, node, int(_jitter(run, node) * SPREAD))
    else:
        message = f"Its worker was lost {tally.losses} times. The task may be killing its process."
        nodes.fail(batch, run, node, Failure("WorkerLost", message), in_doubt=True)


def renew(batch: Batch, command: Renew) -> Renewal:
    held = _held(batch, command)
    if held is None:
        return Renewal.LOST
    run, node = held
    if command.emit is not None:
        batch.record(run, EventType.PROGRESS, node, command.emit)
    news = command.progress not in (None, node.tally.progress)
    end = _lease_end(batch, node, command.lease)
    if news or end - (node.due or 0) > command.lease // 4:
        node.tally.progress = command.progress or node.tally.progress
        nodes.move(batch, run, node, State.RUNNING, LEASE_LANE, end)
    return Renewal.STOPPING if _unwanted(batch, run, node) else Renewal.HELD


def wake(batch: Batch, command: Wake) -> Claimed:
    attempts = []
    for node_id in command.nodes:
        found = batch.find_node(node_id)
        if found is None:
            continue
        run, node = found
        if node.lane in (TIMER_LANE, LEASE_LANE) and node.due is not None and node.due <= batch.now:
            if node.lane == TIMER_LANE:
                batch.lateness.append(batch.now - node.due)
            _fire(batch, run, node)
            if attempt := _go_on(batch, command.claimant):
                attempts.append(attempt)
    return Claimed(attempts)


def _fire(batch: Batch, run: Run, node: Node) -> None:
    kind = node.spec.kind
    if node.state is State.RUNNING:
        _expire(batch, run, node)
    elif kind is Kind.TIMER or kind is Kind.CONDITION:
        nodes.settle(batch, run, node, State.SUCCEEDED)
    elif kind is Kind.GATE:
        signals.time_out(batch, run, node)
    elif kind is Kind.DEADLINE:
        nodes.move(batch, run, node, State.SUCCEEDED)
        message = f"The run took longer than its timeout of {node.spec.delay / SECOND:g} s."
        runs.stop(batch, run, Status.TIMED_OUT, Failure("Timeout", message))
    else:
        advance.begin(batch, run, node)


def resend(batch: Batch, command: Resend) -> None:
    for node_id in command.nodes:
        found = batch.find_node(node_id)
        if found and found[1].state is State.READY:
            nodes.make_ready(batch, *found)
