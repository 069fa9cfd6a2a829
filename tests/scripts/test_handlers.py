"""Handlers that run steps, and generators that run side by side."""

import asyncio
from contextlib import suppress

import pytest

from orchestrator import (
    Fail,
    Refused,
    RunFailed,
    Steps,
    StillRunning,
    continue_as_new,
    current_script,
    hours,
    parallel,
    race,
    script,
    seconds,
    until,
)
from orchestrator.testing import check_history
from tests.scripts.steps import add, double, go, note, refuse, texts, unnote, withdraw


async def awaiting(amount):
    if amount == 13:
        await refuse("unlucky")
    return await double(amount) + 100 // amount


def yielding(amount):
    if amount == 13:
        yield refuse("unlucky")
    return (yield double(amount)) + 100 // amount


@pytest.mark.parametrize("handler", [awaiting, yielding])
@pytest.mark.parametrize("is_async", [False, True])
def test_an_update_is_answered_once_its_handler_has_run_its_steps(workflows, handler, is_async):
    def generator() -> Steps[None]:
        current_script().on(withdraw, handler)
        yield go.wait()

    async def coroutine() -> None:
        current_script().on(withdraw, handler)
        await go.wait()

    flow = script(coroutine if is_async else generator)
    run = workflows.start(flow())
    assert run.update(withdraw, 50) == 102
    with pytest.raises(Refused, match="unlucky"):
        run.update(withdraw, 13)
    with pytest.raises(Refused, match="failed with ZeroDivisionError"):
        run.update(withdraw, 0)
    assert run.update(withdraw, 100) == 201
    run.signal(go)
    run.result()
    check_history(flow, run)


def test_a_handler_that_crashes_before_its_first_step_leaves_no_trace(workflows):
    @script
    async def flow() -> list[int]:
        taken = []

        async def take(amount):
            taken.append(amount)
            return await double(100 // amount)

        current_script().on(withdraw, take)
        await go.wait()
        return taken

    run = workflows.start(flow())
    with pytest.raises(Refused, match="ZeroDivisionError"):
        run.update(withdraw, 0)
    assert run.update(withdraw, 50) == 4
    run.signal(go)
    assert run.result() == [50]


@script(id="till")
async def till(waits: bool = False, total: int = 0) -> int:
    me, lock = current_script(), asyncio.Lock()

    async def take(amount):
        nonlocal total
        async with lock:
            try:
                await (note(f"+{amount}").options(delay=hours(1)) if amount else until(lambda: False))
            finally:
                await note("tidy")
            total += amount
            return total

    me.on(withdraw, take)
    how = await add.wait()
    if waits:
        await until(me.handlers_finished)
    if how == 1:
        raise Fail("Closed.")
    if how == 2:
        await continue_as_new(till(waits, total))
    return total


def send(run, amount):
    with suppress(StillRunning):
        return run.update(withdraw, amount, idempotency_key=str(amount), timeout=seconds(0))


def test_handlers_run_side_by_side_and_a_script_that_returns_lets_them_finish(workflows):
    run = workflows.start(till())
    assert (send(run, 1), send(run, 2)) == (None, None)
    run.signal(add, 0)
    run.result()
    assert (send(run, 1), send(run, 2)) == (1, 3)
    assert texts(workflows) == ["+1", "tidy", "+2", "tidy"]
    check_history(till, run)


@pytest.mark.parametrize("ending", ["fail", "continue", "cancel", "terminate", "return"])
def test_an_unfinished_update_is_refused_on_every_ending(workflows, ending):
    run, amount = workflows.start(till()), int(ending != "return")
    assert send(run, amount) is None
    if ending in ("cancel", "terminate"):
        getattr(run, ending)()
    else:
        run.signal(add, ["return", "fail", "continue"].index(ending))
    workflows.advance(seconds(1))
    with pytest.raises(Refused, match="ended"):
        send(run, amount)
    assert texts(workflows) == ["tidy"] * (ending != "terminate")


def test_a_script_can_wait_for_its_handlers_before_it_continues_as_new(workflows):
    run = workflows.start(till(waits=True))
    send(run, 5)
    run.signal(add, 2)
    workflows.advance(hours(2))
    run.signal(add, 0)
    assert (run.result(), send(run, 5)) == (5, 5)


def test_a_failed_step_in_a_signals_handler_fails_the_run(workflows):
    @script
    def flow() -> Steps[None]:
        current_script().on(add, yielding)
        try:
            yield note("a").undo(unnote("a"))
            yield go.wait()
        finally:
            yield note("finally")

    run = workflows.start(flow())
    run.describe()
    run.signal(add, 13)
    with pytest.raises(RunFailed, match="unlucky"):
        run.result()
    assert texts(workflows) == ["a", "finally", "-a"]


def branch(name, wait, fails=False):
    yield hours(wait)
    yield note(f"{name}1").undo(unnote(f"{name}1"))
    if fails:
        yield refuse(name)
    return (yield note(f"{name}2"))


def test_generators_run_side_by_side(workflows):
    @script
    def flow() -> Steps[list[object]]:
        pair = yield from parallel(branch("slow", 2), branch("quick", 1))
        return [list(pair), (yield [double(1), [branch("inner", 1)]])]

    run = workflows.start(flow())
    assert run.result() == [["slow2", "quick2"], [2, ["inner2"]]]
    assert texts(workflows) == ["quick1", "quick2", "slow1", "slow2", "inner1", "inner2"]
    check_history(flow, run)


def test_the_leftmost_failure_of_generators_is_raised_once_all_have_ended(workflows):
    @script
    def flow() -> Steps[None]:
        yield [branch("a", 2, fails=True), branch("b", 1, fails=True), branch("c", 3)]

    with pytest.raises(RunFailed, match=r": a$"):
        workflows.start(flow()).result()
    assert texts(workflows) == ["b1", "a1", "c1", "c2", "-c1", "-a1", "-b1"]


def test_a_condition_can_be_part_of_a_race_or_a_list(workflows):
    @script
    def flow() -> Steps[list[object]]:
        seen = []
        current_script().on(add, seen.append)
        lost = yield race(until(lambda: seen), hours(1))
        won = yield race(hours(5), until(lambda: seen))
        return [lost.index, won.index, won.value, (yield [until(lambda: seen), until(lambda: False, hours(1))])]

    run = workflows.start(flow())
    workflows.advance(hours(2))
    run.signal(add, 1)
    assert run.result() == [1, 1, True, [True, False]]
    check_history(flow, run)
