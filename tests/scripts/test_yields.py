import logging
import secrets
import uuid
from datetime import datetime
from functools import partial

import pytest
from pydantic import BaseModel

from orchestrator import (
    AlreadyStarted,
    DefinitionError,
    Node,
    Retry,
    RunFailed,
    SignalTimeout,
    Start,
    Status,
    StepFailed,
    Steps,
    current,
    current_script,
    days,
    each,
    graph,
    hours,
    minutes,
    parallel,
    race,
    script,
    seconds,
    side_effect,
    sleep,
    task,
)
from tests.scripts.steps import add, double, go, note, quadruple, refuse, texts


class User(BaseModel):
    id: uuid.UUID
    joined: datetime


def test_results_come_back_with_their_types(workflows):
    user = User(id=uuid.uuid4(), joined=datetime(2030, 1, 1))

    @task
    def load() -> User:
        return user

    @script
    def flow() -> Steps[tuple[User, int]]:
        loaded = yield from load()
        return loaded, (yield double(loaded.joined.year))

    assert workflows.result(flow()) == (user, 4060)


def test_a_script_may_end_without_yielding(workflows):
    @script
    def flow(early: bool) -> Steps[str]:
        if early:
            return "early"
        return (yield from note("late"))

    assert workflows.result(flow(True)) == "early"


def test_durations_are_timers_and_move_the_scripts_clock(workflows):
    @script
    def flow() -> Steps[int]:
        began = current_script().now()
        yield minutes(10)
        yield days(3)
        yield from sleep(hours(1))
        return (current_script().now() - began) // minutes(1)

    assert workflows.result(flow()) == 10 + 3 * 24 * 60 + 60


def test_the_clock_of_a_delayed_script_starts_when_it_begins(workflows):
    @script
    def flow() -> Steps[datetime]:
        began = current_script().now()
        yield note(str(began))
        return began

    asked = workflows.now
    assert workflows.start(flow(), delay=days(2)).result() >= asked + days(2)


def test_a_wait_takes_early_and_late_signals_in_order_and_can_time_out(workflows):
    @script
    def flow() -> Steps[list[int]]:
        yield hours(1)
        got = []
        try:
            while True:
                got.append((yield from add.wait(timeout=days(1))))
        except SignalTimeout:
            return got

    run = workflows.start(flow())
    run.signal(add, 1)
    run.signal(add, 2)
    workflows.advance(hours(20))
    run.signal(add, 3)
    assert run.result() == [1, 2, 3]


def test_lists_maps_and_groups_keep_their_shape(workflows):
    @script
    def flow() -> Steps[str]:
        nested = yield [double(1), [quadruple(1), minutes(1)], []]
        pair = yield from parallel(note("a"), each([1, 2, 3], double, limit=2))
        empty = yield from each([], double)
        collected = yield from each([note("b"), refuse()], lambda step: step, errors="collect")
        return repr((nested, pair, empty, [(one.value, one.failure and one.failure.type) for one in collected]))

    expected = ([2, [4, None], []], ("a", [2, 4, 6]), [], [("b", None), (None, "Fail")])
    assert workflows.result(flow()) == repr(expected)


def test_parallel_steps_overlap_and_all_settle_before_a_failure_is_raised(workflows):
    @script
    def flow() -> Steps[int]:
        began = current_script().now()
        try:
            yield [refuse("first"), note("slow").options(delay=hours(2)), hours(3), refuse("second")]
        except StepFailed as error:
            yield note(error.failure.message)
        return (current_script().now() - began) // hours(1)

    assert workflows.result(flow()) == 3
    assert texts(workflows) == ["slow", "first"]


@pytest.mark.parametrize(("after", "expected"), [(hours(1), [0, 5, 6]), (hours(3), [1, None, 5])])
def test_a_race_has_one_winner_and_a_losing_wait_takes_no_signal(workflows, after, expected):
    @script
    def flow() -> Steps[list[int | None]]:
        winner = yield from race(add.wait(), hours(2))
        return [winner.index, winner.value, (yield from add.wait())]

    run = workflows.start(flow())
    workflows.advance(after)
    run.signal(add, 5)
    if run.status is Status.RUNNING:
        run.signal(add, 6)
    assert run.result(timeout=seconds(1)) == expected


def test_a_task_that_loses_a_race_is_left_to_finish(workflows):
    @script
    def flow() -> Steps[int]:
        winner = yield from race(note("loser").options(delay=hours(2)), parallel(go.wait(), sleep(days(9))), hours(1))
        yield note("next")
        return winner.index

    assert workflows.result(flow(), timeout=hours(3)) == 2
    assert texts(workflows) == ["next", "loser"]


def test_side_effects_and_closures_run_once_and_are_recorded(workflows):
    made = []

    def token(size=8) -> str:
        made.append(secrets.token_hex(size))
        return made[-1]

    def fresh_id() -> uuid.UUID:
        return uuid.uuid4()

    @script
    def flow() -> Steps[list[str]]:
        tokens = [(yield from side_effect(token)), (yield lambda: token()), (yield partial(token, 4))]
        tokens += yield [token, token]
        tokens += yield from each([1, 2], lambda size: side_effect(lambda: token(size)))
        ids = [(yield from side_effect(fresh_id)), (yield from side_effect(uuid.uuid4, uuid.UUID))]
        yield note(ids[0].hex + ids[1].hex)
        return tokens

    assert workflows.result(flow()) == made
    assert len(made) == 7


def test_a_failing_side_effect_is_retried_and_then_raised_in_the_script(workflows):
    attempts = []

    @script
    def flow() -> Steps[str]:
        try:
            yield lambda: attempts.append(current().attempt) or 1 / 0
        except StepFailed as error:
            return error.failure.type

    assert workflows.result(flow()) == "ZeroDivisionError"
    assert attempts == [1, 2, 3]


def test_time_random_numbers_and_ids_repeat_in_replay_but_not_between_runs(workflows):
    @script
    def flow() -> Steps[list[str]]:
        me, seen = current_script(), []
        for _ in range(3):
            seen.append(f"{me.uuid()} {me.random.random()} {me.now()}")
            yield note(seen[-1])
            yield hours(1)
        return seen

    first = workflows.result(flow())
    assert first == texts(workflows)
    assert len({part for line in first + workflows.result(flow()) for part in line.split(maxsplit=2)}) == 18


def test_each_line_is_logged_once_from_where_it_was_written(workflows, caplog):
    @script(id="logs")
    def flow() -> Steps[None]:
        log, seen = current_script().log, []
        for value in range(2):
            log.info("before %s", seen)
            seen.append((yield from double(value)))
        yield lambda: log.info("inline")
        log.warning("done: %(count)d", {"count": len(seen)})

    with caplog.at_level(logging.INFO, "orchestrator.workflow"):
        workflows.result(flow())
    assert caplog.messages == ["before []", "before [0]", "inline", "done: 2"]
    assert {(record.workflow_id, record.pathname) for record in caplog.records} == {("logs", __file__)}


def test_options_apply_to_one_call(workflows):
    @script
    def flow() -> Steps[int]:
        began = current_script().now()
        options = {"retry": Retry(attempts=5), "delay": hours(1), "queue": "slow", "timeout": minutes(2)}
        yield double(1).options(**options)
        yield note("plain")
        return (current_script().now() - began) // hours(1)

    workflows.fail(double, on_attempt=[1, 2, 3, 4])
    assert workflows.result(flow()) == 1
    claims = [(call.claim.queue, call.claim.timeout) for call in workflows.calls()]
    assert claims == [("slow", 120_000_000)] * 5 + [("default", None)]


def test_a_business_key_is_the_workflow_id_and_allows_one_open_run(workflows):
    @script(id="user-{user}")
    def flow(user: int) -> Steps[str]:
        yield go.wait()
        return current_script().workflow_id

    workflows.start(flow(123))
    with pytest.raises(AlreadyStarted):
        workflows.start(flow(123))
    workflows.run("user-123").signal(go)
    assert workflows.run("user-123").result() == "user-123"


def test_graphs_and_scripts_are_each_others_children(workflows):
    @script
    def middle(value: int) -> Steps[int]:
        background = yield from quadruple(0).options(id="background").detached()
        yield note(background)
        return 1 + (yield from quadruple(value))

    @graph
    def top(start: Start) -> Node[int]:
        return start.then(middle(1))

    assert workflows.result(top()) == 5
    assert texts(workflows) == ["background"]
    assert workflows.run("background").result() == 0


def test_a_script_signals_another_and_shares_steps_through_a_generator(workflows):
    def twice(value):
        return (yield from double((yield from double(value))))

    @script(id="listener")
    def listener() -> Steps[int]:
        return (yield from add.wait())

    @script
    def sender() -> Steps[None]:
        yield add.send("listener", (yield from twice(2)))

    run = workflows.start(listener())
    workflows.result(sender())
    assert run.result() == 8
    with pytest.raises(RunFailed, match="no open run"):
        workflows.result(sender())


@pytest.mark.parametrize("make", [lambda: parallel(double(1), double(2)), lambda: side_effect(secrets.token_hex)])
def test_a_graph_refuses_what_only_a_script_can_run(workflows, make):
    @graph
    def flow(start: Start) -> None:
        start.then(make())

    with pytest.raises(DefinitionError, match="only in a @script"):
        workflows.start(flow())
