"""Workflows that send each other updates, undo with messages and cancel a race's losers, and their promises."""

from collections import Counter
from random import Random

from orchestrator import (
    Fail,
    Refused,
    Start,
    StepFailed,
    Steps,
    Update,
    any_of,
    continue_as_new,
    current_script,
    each,
    graph,
    parallel,
    race,
    script,
    seconds,
    sleep,
    until,
)
from orchestrator.model import documents
from orchestrator.model.events import EventType
from orchestrator.model.spec import Kind
from orchestrator.model.state import STEP_KEY_PREFIX, State, Status
from tests.faults.history_rules import by_hand, ended
from tests.simulation import workflows
from tests.simulation.workflows import GATED, HANDLED, a_step, a_task

ASK = Update("ask", int, int)
TELLER = "teller"


@script
def teller(shape: int, rounds: int) -> Steps[None]:
    random, me, notes, asked = Random(shape), current_script(), [], []

    def answer(n):
        asked.append(n)
        me.tag("asked", len(asked))
        me.emit(len(asked))
        if random.random() < 0.2:
            raise Refused("Not now.")
        return len(asked)

    def answer_slowly(n):
        yield from a_task(random, 0)
        return answer(n)

    if random.random() < 0.3:
        yield seconds(2)
    me.on(HANDLED, notes.append)
    if random.random() < 0.85:
        me.on(ASK, answer if random.random() < 0.6 else answer_slowly)
    enough = random.choice((1, 3, 50))
    yield from until(lambda: notes or len(asked) >= enough, random.choice((None, None, seconds(3))))
    if random.random() < 0.15:
        raise Fail("The teller gives up.")
    if rounds:
        yield from continue_as_new(teller(random.getrandbits(24), rounds - 1))


def an_update(random):
    return ASK.send(TELLER, 0, timeout=random.choice((None, None, seconds(2))))


def a_message(random, depth):
    dice = random.random()
    if dice < 0.15:
        return each(range(3), lambda _: an_update(random), limit=random.choice((None, 2)), errors="collect")
    if dice < 0.3:
        return a_step(random, depth, 0)
    step = an_update(random) if dice < 0.8 else workflows.work(0)
    undo = random.choice(
        (lambda: an_update(random), lambda: GATED[0].send(TELLER, 0), lambda: workflows.revert(0), None)
    )
    return step if undo is None else step.undo(undo(), in_doubt=random.random() < 0.5)


def a_rival(random, depth):
    dice = random.random()
    if dice < 0.2:
        waits = (lambda _: GATED[1].wait(), lambda n: a_task(random, 0) if n else sleep(seconds(4)))
        return each(range(2), random.choice(waits), limit=random.choice((None, 1)))
    return a_message(random, depth) if dice < 0.4 else a_step(random, depth, 1)


@script
def written_asker(shape: int, depth: int) -> Steps[None]:
    random = Random(shape)
    for _ in range(random.randint(1, 4)):
        if random.random() < 0.5:
            step = a_message(random, depth)
        else:
            last = a_rival(random, depth)
            last = parallel(last, a_rival(random, depth)) if random.random() < 0.3 else last
            step = race(a_rival(random, depth), last, cancel=random.random() < 0.7)
        try:
            result = yield from step
        except StepFailed as error:
            if random.random() < 0.5:
                raise
            result = error.failure.type
        random.seed(f"{random.random()} {result}")
    yield from workflows.work(1)


@graph
def drawn_asker(start: Start, shape: int, depth: int) -> None:
    random, node = Random(shape), start
    for _ in range(random.randint(1, 3)):
        if random.random() < 0.5:
            node = node.then(a_message(random, depth))
        else:
            rivals = [node.then(a_rival(random, depth)) for _ in range(2)]
            rivals[0] = rivals[0].then(a_rival(random, depth)) if random.random() < 0.5 else rivals[0]
            node = any_of(*rivals, cancel=random.random() < 0.7)
    node.then(workflows.work(1))


def a_workflow(random):
    return random.choice((written_asker, drawn_asker))(random.getrandbits(24), random.randrange(2))


def problems(runs, counts):
    updates = [one for run in runs.values() for one in run.signals if (one.key or "").startswith(STEP_KEY_PREFIX)]
    for (key, run_id), count in Counter((one.key, one.run_id) for one in updates).items():
        if count > 1 and not runs[run_id].row.info.reset_from:
            yield f"The update {key} was delivered {count} times to {run_id}"
    for run in runs.values():
        for node in run.nodes.values():
            if node.spec.kind is Kind.SEND and node.spec.awaits_reply and not by_hand(run, node):
                copies = [one for one in updates if one.key.split("/")[2] == run.row.key_of(node)]
                yield from _reply_problems(run, node, copies, runs, counts)
            if node.info.lost_to is not None:
                counts["canceled loser"] += 1
                won = ended(run, run.nodes[node.info.lost_to])
                is_on_time = not run.events(EventType.BLOCKED, node)  # The start of a recheck is recorded late.
                if is_on_time and any(one.id > won for one in run.events(EventType.STARTED, node)):
                    yield f"{node.spec.name} started in {run.row.id} after it had lost its race"


def _completed(runs, run_id):
    """An operator may reset even a completed run, which then gets the updates that it left unanswered."""
    return runs[run_id].row.status is Status.COMPLETED


def _reply_problems(run, node, copies, runs, counts):
    replies = [documents.parse(one.reply) for one in copies if one.reply]
    if node.state is State.SUCCEEDED and node.info.receiver:
        counts[f"answered {node.spec.role}"] += 1
        if {"value": int(node.output)} not in replies:
            yield f"{node.spec.name} has the result {node.output} in {run.row.id}, but its replies are {replies}"
    was_sent = any(one.at < (node.info.closed_at or 0) for one in copies)  # A later run may use the same key.
    if node.state is State.FAILED and was_sent and not node.info.in_doubt and any("value" in one for one in replies):
        holders = [runs[one.run_id].row for one in copies]
        if not any(holder.info.reset_from and _completed(runs, holder.info.reset_from) for holder in holders):
            yield f"{node.spec.name} failed with no doubt in {run.row.id}, although its update was accepted"
    if node.state is State.WAITING:
        holders = [runs[one.run_id].row for one in copies if not one.dropped_by]
        may_answer = any(holder.status is Status.RUNNING for holder in holders) and not replies
        if not may_answer and not any(other.row.info.follow_up for other in runs.values()):
            yield f"{node.spec.name} waits in {run.row.id} for a reply that has come, or that never will"
