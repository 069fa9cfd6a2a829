import asyncio
import logging

import pytest
from freezegun import freeze_time
from pydantic import BaseModel, Field

from orchestrator import (
    Invalid,
    Node,
    Problem,
    Retry,
    Start,
    Status,
    StillRunning,
    all_of,
    any_of,
    current,
    days,
    graph,
    hours,
    minutes,
    seconds,
    settled,
    sleep,
    task,
)
from tests.engine.steps import broken, do, double, ending, fail, go, keys, nodes, skip, states, step, total


def test_results_flow_along_a_chain_and_into_lists(stored):
    @graph
    def flow(start: Start, value: int) -> Node[int]:
        one = start.then(double(value))
        two = start.then(double(one.out))
        return start.then(total([one.out, two.out, 1]))

    assert stored.start(flow(5)).result() == 31


def test_a_field_of_a_result_is_found_under_its_alias(engine):
    class Receipt(BaseModel):
        charge_id: str = Field(alias="chargeId")
        lines: list[int]

    @task
    def charge() -> Receipt:
        return Receipt(chargeId="c-1", lines=[3, 4])

    @graph
    def flow(start: Start) -> Node[tuple[str, int]]:
        paid = start.then(charge())
        return all_of(paid.then(do(paid.out.charge_id)), paid.then(double(paid.out.lines[1])))

    assert engine.start(flow()).result() == ("c-1", 8)


def test_a_path_that_leads_nowhere_fails_the_step_with_the_reason(engine):
    @task
    def lookup() -> dict[str, str]:
        return {}

    @graph
    def flow(start: Start) -> None:
        start.then(do(start.then(lookup()).out["name"]))

    assert "no 'name'" in ending(engine.start(flow())).failure.message


def test_a_branch_that_is_not_taken_is_skipped_with_all_that_follows(engine, calls):
    @graph
    def flow(start: Start) -> Node[str]:
        choice = start.then(step("left"))
        left = choice.when("left").then(step("a"))
        right = choice.when("right").then(step("b")).then(step("c"))
        all_of(left, right).then(step("both"))
        settled(left, right).then(step("after"))
        return any_of(left, right)

    run = engine.start(flow())
    assert run.result() == "a"
    assert calls == ["left", "a", "after"]
    assert [states(run)[name] for name in ("b", "c", "both")] == ["skipped"] * 3


def test_a_run_whose_result_was_skipped_fails_and_says_so(engine):
    @graph
    def flow(start: Start) -> Node[str]:
        return start.then(skip("a")).then(step("b"))

    assert "'b', which ended skipped" in str(ending(engine.start(flow())))


def test_a_failure_with_a_failed_branch_is_handled(engine):
    @task
    def explain(problem: Problem) -> str:
        return f"{problem.node}: {problem.message}"

    @graph
    def flow(start: Start) -> Node[str]:
        risky = start.then(fail("a"))
        risky.then(step("b"))
        return risky.failed.then(explain(risky.failed.out))

    assert engine.start(flow()).result() == "fail: a failed"


def test_an_unhandled_failure_cancels_waits_and_starts_nothing_more(engine, calls):
    @graph
    def flow(start: Start) -> None:
        start.then(go.wait()).then(step("never"))
        start.then(sleep(days(1)))
        start.then(fail("a"))

    run = engine.start(flow())
    assert (ending(run).status, calls) == (Status.FAILED, ["a"])
    assert states(run) == {"go": "canceled", "never": "skipped", "sleep": "canceled", "fail": "failed"}


def test_retries_back_off_keep_their_key_and_keep_every_error(engine):
    @graph
    def flow(start: Start) -> None:
        start.then(step("a").options(retry=Retry(attempts=4, delay=seconds(10), max_delay=seconds(30))))

    broken["a"] = ValueError("not yet")
    run = engine.start(flow())
    assert "ValueError in a: not yet" in str(ending(run))
    errors = nodes(run)["a"].info.errors
    gaps = [(later.at - earlier.at) / 1e6 for earlier, later in zip(errors, errors[1:], strict=False)]  # noqa: RUF007
    assert all(gap >= least for gap, least in zip(gaps, [10, 20, 30], strict=True))
    assert "raise broken[name]" in errors[0].failure.traceback
    assert (len(keys["a"]), len(set(keys["a"]))) == (4, 1)


def test_a_later_attempt_sees_the_last_heartbeat(engine):
    @task
    def resume() -> int:
        if current().attempt == 1:
            current().heartbeat({"row": 7})
            raise OSError
        return current().last_progress["row"]

    @graph
    def flow(start: Start) -> Node[int]:
        return start.then(resume())

    assert engine.start(flow()).result() == 7


def test_async_tasks_share_one_loop_and_know_their_attempt(engine):
    @task
    async def which() -> tuple[int, str]:
        await asyncio.sleep(0)
        return id(asyncio.get_running_loop()), current().workflow_id

    @graph
    def flow(start: Start) -> Node[tuple[tuple[int, str], ...]]:
        return all_of(start.then(which()), start.then(which()))

    first, second = engine.start(flow(), id="mine").result()
    assert first == second and first[1] == "mine"


def test_an_async_task_is_canceled_at_its_timeout(engine, calls):
    @task(timeout=seconds(0.05), retry=Retry(attempts=2))
    async def hang() -> None:
        calls.append("hang")
        await asyncio.Event().wait()

    @graph
    def flow(start: Start) -> None:
        start.then(hang())

    run = engine.start(flow())
    assert ending(run).failure.type == "Timeout"
    assert [error.failure.type for error in nodes(run)["hang"].info.errors] == ["Timeout"] * 2


def test_freezegun_moves_timers_and_the_run_timeout(engine, calls):
    @graph(timeout=hours(3))
    def flow(start: Start) -> None:
        start.then(sleep(hours(1))).then(step("a")).then(go.wait())

    with freeze_time("2030-01-01") as clock:
        run = engine.start(flow())
        clock.tick(minutes(59))
        assert (run.status, calls) == (Status.RUNNING, [])
        clock.tick(minutes(1))
        assert (run.status, calls) == (Status.RUNNING, ["a"])
        clock.tick(hours(2))
        assert run.status is Status.TIMED_OUT


def test_a_wait_for_a_result_ends_at_its_timeout(engine):
    @graph
    def flow(start: Start) -> None:
        start.then(days(2))

    run = engine.start(flow())
    with pytest.raises(StillRunning):
        run.result(days(1))
    assert run.result(days(1.01)) is None


def test_a_chain_of_five_thousand_steps_runs_eagerly(engine):
    @task
    def increment(value: int) -> int:
        return value + 1

    @graph
    def flow(start: Start) -> Node[int]:
        node = start.then(increment(0))
        for _ in range(4999):
            node = node.then(increment(node.out))
        return node

    assert engine.start(flow()).result() == 5000


def test_stages_are_read_from_the_run_and_lines_are_logged_once(engine, caplog):
    @graph
    def flow(start: Start) -> None:
        start.stage("WAITING").then(go.wait()).stage("DONE", log="it went")

    caplog.set_level(logging.INFO, "orchestrator.workflow")
    run = engine.start(flow())
    assert run.query("currentStep") == "WAITING"
    run.signal(go)
    assert (run.query(), caplog.messages) == ("DONE", ["it went"])
    with pytest.raises(Invalid, match="Did you mean 'currentStep'"):
        run.query("currentstp")


def test_a_failure_passes_through_a_join(engine):
    @graph
    def flow(start: Start) -> Node[str] | None:
        either = any_of(start.then(fail("a")).failed, start.then(step("b")).failed).stage("TROUBLE")
        return either.then(do(either.out.message))

    assert engine.start(flow()).result() == "a failed"
