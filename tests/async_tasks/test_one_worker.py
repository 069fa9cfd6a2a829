"""Async tasks hold no thread and no slot, and every rule of other tasks applies to them."""

import asyncio
import contextvars
import threading

import pytest

from orchestrator import Fail, Limit, Node, Orchestrator, RunFailed, Start, Status, current, graph, script, task
from orchestrator.coordinator import attempts
from tests.async_tasks import flows
from tests.async_tasks.flows import PATIENCE, await_it, blocking, numbered, one_step
from tests.support.waiting import eventually


def results(runs):
    return [run.result(PATIENCE) for run in runs]


def events(run):
    return [event.type for event in run.history().items]


def test_hundreds_wait_at_once_on_one_slot_past_their_lease_and_a_cancel_reaches_one(running, gate):
    threads = threading.active_count()
    engine = running({"lease_seconds": 2}, concurrency=1, async_concurrency=1000)
    doomed, *runs = engine.start_many([one_step(gate.wait) for _ in range(300)])
    eventually(lambda: gate.inside == 300)

    assert threading.active_count() - threads < 30
    assert engine.start(blocking()).result(PATIENCE) == "plain"
    engine.start(one_step(lambda: asyncio.sleep(2.5))).result(PATIENCE)
    doomed.cancel()
    assert doomed.wait(PATIENCE).status is Status.CANCELED
    gate.open()
    assert results(runs) == ["passed"] * 299
    assert (gate.entered, gate.canceled) == (300, 1)


@pytest.mark.parametrize("options", [{"async_concurrency": 3}, {"concurrency": 3}])
def test_claims_are_bounded_and_plain_tasks_pass_those_that_wait_for_room(running, gate, options):
    engine = running(**options)
    runs = engine.start_many([one_step(gate.wait) for _ in range(100)])
    eventually(lambda: gate.inside == 3)

    assert engine.start(blocking()).result(PATIENCE) == "plain"
    assert sum("started" in events(run) for run in runs) == 3
    gate.open()
    assert results(runs) == ["passed"] * 100
    assert gate.most <= 3
    assert not any("released" in events(run) for run in runs)


def test_the_most_urgent_gets_the_next_place(running, gate):
    engine, order = running(async_concurrency=1), []

    def noting(priority):
        async def note():
            order.append(priority)

        return one_step(note, priority=priority)

    engine.start(one_step(gate.wait))
    eventually(lambda: gate.inside)
    runs = [engine.start(noting(priority)) for priority in (0, 2, 0, 9, 5)]
    gate.open()
    results(runs)
    assert order == [9, 5, 2, 0, 0]


def test_a_limit_holds(running):
    inside, seen = [], []

    @task(limit=Limit(2))
    async def limited() -> None:
        inside.append(1)
        await asyncio.sleep(0.005)
        seen.append(len(inside))
        inside.pop()

    @graph
    def many(start: Start) -> None:
        for _ in range(20):
            start.then(limited())

    running().start(many()).result(PATIENCE)
    assert (len(seen), max(seen)) == (20, 2)


def test_a_timeout_cancels_each_attempt_and_frees_its_place(running, gate):
    engine = running(async_concurrency=1)
    with pytest.raises(RunFailed, match="Timeout"):
        engine.start(one_step(gate.wait, timeout=0.2)).result(PATIENCE)
    eventually(lambda: gate.canceled == 2)
    assert engine.start(one_step(lambda: asyncio.sleep(0, "next"))).result(PATIENCE) == "next"


def test_a_canceled_task_cleans_up_without_a_second_cancellation(running, gate):
    async def careful():
        try:
            await gate.wait()
        finally:
            await asyncio.sleep(0.6)  # Two more renewals say that the run is canceled.
            cleaned.append(current().canceled)

    cleaned, run = [], running().start(one_step(careful))
    eventually(lambda: gate.inside)
    run.cancel()

    assert run.wait(PATIENCE).status is Status.CANCELED
    assert cleaned == [True]
    assert "attemptFailed" not in events(run)


@pytest.mark.parametrize("finishes", [True, False])
def test_a_canceled_step_with_an_undo_gets_time_to_finish_and_is_otherwise_in_doubt(running, monkeypatch, finishes):
    began, undone = threading.Event(), []
    monkeypatch.setattr(attempts, "TIME_TO_FINISH", 60_000_000 if finishes else 0)

    @task
    async def refund() -> None:
        undone.append(1)

    @task(undo=refund)
    async def charge() -> None:
        began.set()
        while not (finishes and current().canceled):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.3)

    @graph
    def paying(start: Start) -> None:
        start.then(charge())

    engine = running()
    run = engine.start(paying())
    assert began.wait(PATIENCE.seconds)
    run.cancel()

    assert run.wait(PATIENCE).status is Status.CANCELED
    assert (len(undone), len(run.describe().in_doubt)) == ((1, 0) if finishes else (0, 1))


def test_a_failure_beside_it_lets_an_attempt_finish(running):
    began, ended = asyncio.Event(), []

    async def fail():
        await began.wait()
        raise Fail("no")

    async def go_on():
        began.set()
        while not current().canceled:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.01)
        ended.append(1)

    @graph
    def both(start: Start) -> None:
        start.then(await_it(numbered(go_on)))
        start.then(await_it(numbered(fail)))

    assert running().start(both()).wait(PATIENCE).status is Status.FAILED
    assert ended == [1]


def test_a_stop_waits_for_the_grace_period_and_then_hands_the_rest_back_for_free(tmp_path, gate):
    async def first_time_waits():
        return current().attempt if gate.entered else await gate.wait()

    async def brief():
        began.set()
        await asyncio.sleep(0.1)

    began = threading.Event()
    with Orchestrator(flows, database_url=f"sqlite:///{tmp_path / 'runs.db'}", grace_seconds=1) as engine:
        with engine.running():
            long = engine.start(one_step(first_time_waits))
            eventually(lambda: gate.inside)
            short = engine.start(one_step(brief))
            assert began.wait(PATIENCE.seconds)
        assert (gate.canceled, short.describe().status) == (1, Status.COMPLETED)
        with engine.running():
            assert long.result(PATIENCE) == 1


@pytest.fixture(params=["embedded", "kit"])
def result(request, running):
    if request.param == "kit":
        return request.getfixturevalue("workflows").result
    engine = running(concurrency=1, async_concurrency=1000)
    return lambda call: engine.start(call).result(PATIENCE)


def test_tasks_that_are_ready_together_run_together_each_in_its_own_context(result):
    barrier, mine = asyncio.Barrier(20), contextvars.ContextVar("mine", default=None)

    @task
    async def meet(n: int) -> int:
        assert mine.get() is None
        mine.set(n)
        await barrier.wait()
        return mine.get()

    @script
    def meeting():
        return (yield [meet(n) for n in range(20)])

    assert result(meeting()) == list(range(20))


def test_plain_and_async_steps_follow_each_other(result):
    @task
    async def on_loop(n: int) -> int:
        return n + 1

    @task
    def on_thread(n: int) -> int:
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        return n + 1

    @graph
    def mixed(start: Start) -> Node[int]:
        node = start.then(on_loop(0))
        for step in (on_loop, on_thread, on_thread, on_loop, on_loop, on_thread, on_loop):
            node = node.then(step(node.out))
        return node

    assert result(mixed()) == 8


def test_a_timeout_and_an_error_are_retried(result):
    async def flaky():
        if current().attempt == 1:
            await asyncio.Event().wait()
        raise ValueError("second")

    with pytest.raises((RunFailed, ValueError), match="second"):
        result(one_step(flaky, timeout=0.3))
