"""A stopped script gets a CancelledError where it waits. Its clean-up runs, and then its undos."""

import asyncio
from asyncio import CancelledError

import pytest

from orchestrator import (
    Fail,
    RunFailed,
    Status,
    Steps,
    current,
    current_script,
    days,
    hours,
    parallel,
    script,
    task,
)
from orchestrator.testing import check_history
from tests.scripts.steps import add, deploy, go, note, refuse, texts, unnote
from tests.support import insides


@script(timeout=days(1))
def generator() -> Steps[None]:
    yield note("a").undo(unnote("a"))
    try:
        yield go.wait()
    except CancelledError:
        yield note("except")
        raise
    finally:
        yield hours(1)
        yield note("finally")


@script(timeout=days(1))
async def coroutine() -> None:
    await note("a").undo(unnote("a"))
    try:
        await go.wait()
    except CancelledError:
        await note("except")
        raise
    finally:
        await asyncio.sleep(3600)
        await note("finally")


either = pytest.mark.parametrize("flow", [generator, coroutine], ids=lambda flow: flow.name)


@either
@pytest.mark.parametrize("ending", [Status.CANCELED, Status.TIMED_OUT])
def test_the_clean_up_runs_durably_and_then_the_undos(workflows, flow, ending):
    run = workflows.start(flow())
    if ending is Status.CANCELED:
        run.describe()
        assert run.cancel()
        assert run.describe().waiting_for.startswith("Cleaning up before it ends CANCELED, and waiting for the timer")
        assert not run.cancel()
    assert run.wait().status is ending
    assert texts(workflows) == ["a", "except", "finally", "-a"]
    check_history(flow, run)


@either
def test_terminate_and_a_dropped_script_run_no_steps(workflows, flow):
    run = workflows.start(flow())
    run.describe()
    insides.script_cache(workflows).forget_all()
    run.terminate()
    assert run.wait().status is Status.TERMINATED
    assert texts(workflows) == ["a"]


def test_a_dropped_coroutine_publishes_and_logs_nothing(workflows, caplog):
    unwound = []

    async def branch(me):
        try:
            await go.wait()
        finally:
            me.publish("seen", True)
            me.log.warning("dropped")
            try:
                await note("never")
            finally:
                unwound.append(True)

    @script
    async def flow() -> None:
        await asyncio.gather(branch(current_script()), branch(current_script()))

    run = workflows.start(flow())
    run.describe()
    insides.script_cache(workflows).forget_all()
    assert unwound == [True, True]
    assert (texts(workflows), caplog.messages, run.row().info.published) == ([], [], {})


@either
def test_a_reset_goes_back_to_before_the_cancel(workflows, flow):
    run = workflows.start(flow())
    run.describe()
    run.cancel()
    run.wait()
    run.reset("note-3")
    again = workflows.run(run.workflow_id)
    again.signal(go)
    again.result()
    assert texts(workflows)[4:] == ["a", "finally"]


def test_every_branch_cleans_up_once(workflows):
    async def branch(name):
        try:
            await asyncio.sleep(86400)
        finally:
            await note(f"{name}1")
            await note(f"{name}2")

    def fiber(name):
        try:
            yield days(1)
        finally:
            yield note(f"{name}1")
            yield note(f"{name}2")

    @script
    async def flow() -> None:
        background = asyncio.create_task(branch("background"))
        async with asyncio.TaskGroup() as group:
            group.create_task(branch("member"))
            group.create_task(parallel(fiber("x"), fiber("y")))
            await asyncio.gather(branch("a"), branch("b"))
        await background

    run = workflows.start(flow())
    run.describe()
    run.cancel()
    assert run.wait().status is Status.CANCELED
    names = ("background", "member", "x", "y", "a", "b")
    assert {f"{name}{number}" for name in names for number in (1, 2)} == set(texts(workflows))
    assert len(texts(workflows)) == 12


def test_the_clean_up_waits_for_the_step_in_flight_and_for_a_childs_own(workflows):
    @task
    def slow() -> None:
        workflows.run(current().workflow_id).cancel()
        seen.extend(texts(workflows))

    @script
    async def flow() -> None:
        try:
            await asyncio.gather(coroutine(), slow().options(delay=hours(2)))
        finally:
            await note("parent")

    seen = []
    assert workflows.start(flow()).wait().status is Status.CANCELED
    assert "parent" not in seen
    assert texts(workflows) == ["a", "except", "finally", "-a", "parent"]


def test_a_shielded_step_outlives_the_cancel(workflows):
    async def commit():
        await note("first").options(delay=hours(1))
        await note("second")

    @script
    async def flow() -> None:
        await asyncio.shield(commit())
        await note("never")

    run = workflows.start(flow())
    run.describe()
    run.cancel()
    assert run.wait().status is Status.CANCELED
    assert texts(workflows) == ["first", "second"]


def test_a_shielded_step_that_a_pause_holds_runs_when_the_run_is_canceled(workflows):
    @script
    async def flow() -> None:
        await asyncio.shield(note("shielded").options(delay=hours(1)))

    run = workflows.start(flow())
    run.describe()
    run.pause()
    run.wait(hours(2))
    run.cancel()
    assert (run.wait(hours(1)).status, texts(workflows)) == (Status.CANCELED, ["shielded"])


def test_a_timeout_around_the_clean_up_still_counts(workflows):
    @script
    async def flow() -> None:
        async with asyncio.timeout(7200):
            try:
                await go.wait()
            finally:
                try:
                    await add.wait()
                finally:
                    await note("gave up")

    run = workflows.start(flow())
    workflows.advance(hours(1))
    run.cancel()
    workflows.advance(hours(1.01))
    assert texts(workflows) == ["gave up"]
    assert run.describe().status == "CANCELED"


def test_a_script_cannot_take_a_cancel_back_and_a_failed_clean_up_is_reported(workflows):
    @script
    async def flow(fails: bool) -> str:
        await note("a").undo(unnote("a"))
        try:
            await go.wait()
        except CancelledError:
            if fails:
                await refuse("stuck")
        return "done"

    for fails, message in ((False, r"On request\.$"), (True, r"On request\. Its clean-up failed with Fail in .*stuck")):
        run = workflows.start(flow(fails))
        run.describe()
        run.cancel()
        with pytest.raises(RunFailed, match=f"CANCELED: Canceled: {message}"):
            run.result()
    assert texts(workflows) == ["a", "-a"] * 2


@pytest.mark.parametrize("way_out", ["deploy", "cancel", "skip"])
def test_a_mistake_in_the_clean_up_blocks_until_it_is_mended_or_given_up(workflows, way_out):
    def release(divisor):
        @script(name="flow")
        async def flow() -> None:
            await note("a").undo(unnote("a"))
            try:
                await go.wait()
            finally:
                await note(str(1 // divisor))

        return flow

    run = workflows.start(release(0)())
    run.describe()
    run.cancel()
    assert "ZeroDivisionError" in run.describe().blocked
    if way_out == "deploy":
        deploy(workflows, release(1))
        run.retry()
    else:
        run.cancel() if way_out == "cancel" else run.skip("start")
    assert run.wait().status is Status.CANCELED
    assert texts(workflows) == (["a", "1", "-a"] if way_out == "deploy" else ["a", "-a"])


def test_a_cancel_ends_a_blocked_script_and_says_that_it_did_not_clean_up(workflows):
    @script
    async def flow() -> None:
        await note("a").undo(unnote("a"))
        raise KeyError("oops")

    run = workflows.start(flow())
    assert run.describe().blocked
    run.cancel()
    with pytest.raises(RunFailed, match="clean-up did not run"):
        run.result()
    assert texts(workflows) == ["a", "-a"]


def test_a_handler_that_fails_the_run_lets_the_script_clean_up(workflows):
    def check(value):
        raise Fail("bad signal")

    @script
    def flow() -> Steps[None]:
        current_script().on(add, check)
        try:
            yield go.wait()
        finally:
            yield note("finally")

    run = workflows.start(flow())
    run.signal(add, 1)
    with pytest.raises(RunFailed, match="FAILED: Fail in start: bad signal"):
        run.result()
    assert texts(workflows) == ["finally"]
