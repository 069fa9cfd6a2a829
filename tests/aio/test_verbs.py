"""`engine.aio` does what the engine does, and never blocks the loop."""

import asyncio
import gc
import threading
from base64 import urlsafe_b64encode
from contextlib import aclosing
from contextvars import ContextVar

import greenlet
import pytest

from orchestrator import (
    AlreadyStarted,
    Middleware,
    NotFound,
    Orchestrator,
    RunFailed,
    Status,
    StillRunning,
    days,
    script,
    seconds,
)
from tests.aio import flows
from tests.aio.flows import add, counter, gated, go, loud

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


async def use_the_verbs(aio):
    run = await aio.start(loud("a"), id="first")
    assert (await run.result(), await run.status(), run.created) == ("A", Status.COMPLETED, True)
    assert [event.event_id async for event in run.events()] == [one.event_id for one in (await run.history()).items]
    assert [await one.result() for one in await aio.start_many([loud("b"), loud("c")])] == ["B", "C"]
    assert await (await aio.start_by_name("loud", "d")).result() == "D"
    with pytest.raises(RunFailed, match="nothing to shout"):
        await (await aio.start(loud(""))).result()

    waiting = await aio.start(gated(), id="gated")
    with pytest.raises(AlreadyStarted):
        await aio.start(gated(), id="gated")
    with pytest.raises(StillRunning):
        await waiting.result(seconds(0.01))
    assert (await waiting.pause(), await waiting.resume()) == (True, True)
    await aio.run("gated").signal("go", "now")
    assert await waiting.result() == "now"

    counting = await aio.start(counter(), update=add, payload=3)
    assert [await counting.reply(), await counting.update(add, 4)] == [3, 7]
    assert await counting.query("total", wait=seconds(60), until=7) == 7
    assert await counting.tag({"region": "eu"}) == {"region": "eu"}
    assert await counting.cancel()
    assert (await counting.wait()).status is Status.CANCELED
    with pytest.raises(NotFound):
        await aio.run("nobody").describe()
    with pytest.raises(NotFound):
        await aio.run("nobody").events()

    await aio.schedules.create("daily", loud("e"), every=days(1), paused=True)
    assert await (await aio.schedules.run_now("daily")).result() == "E"
    assert (await aio.count(), len((await aio.list(status="failed")).items)) == (8, 1)
    assert (await aio.outbox.list()).items == []
    assert (await aio.retention.delete(days(1), dry_run=True)).runs == 0


async def test_the_verbs_work_with_an_embedded_worker(idle):
    async with idle.aio as aio, aio.running():
        await use_the_verbs(aio)
        assert (await aio.fleet()).workers
        await aio.health()


@on_sqlite
async def test_large_and_encrypted_payloads_do_not_block_the_loop(database_url, unblocked):
    text, key = "a" * 3_000_000, urlsafe_b64encode(bytes(range(32))).decode()
    async with Orchestrator(flows, database_url=database_url, encryption_keys=key).aio as aio, aio.running():
        run = await aio.start(gated())
        await run.signal(go, text)
        is_whole = await run.result() == text
    assert is_whole


async def test_the_verbs_work_on_an_eager_engine(unblocked):
    async with Orchestrator(flows, eager=True).aio as aio, aio.running():
        await use_the_verbs(aio)


async def test_the_test_kit_stubs_and_explains_awaited_calls(workflows):
    workflows.stub(flows.shout, returns="stubbed")
    application = Orchestrator(flows, database_url="sqlite:////nowhere/real.db")
    runs = await asyncio.gather(*(application.aio.start(loud(text)) for text in "abc"))
    assert await asyncio.gather(*(run.result() for run in runs)) == ["stubbed"] * 3
    workflows.fail(flows.shout, KeyError("cause"))
    with pytest.raises(RunFailed) as raised:
        await (await workflows.aio.start(loud("d"))).result()
    assert isinstance(raised.value.__cause__, KeyError)


def test_a_script_cannot_call_the_engine(workflows):
    @script
    async def careless() -> None:
        await workflows.aio.start(gated())

    with pytest.raises(StillRunning, match=r"cannot use engine\.aio"):
        workflows.result(careless())
    assert workflows.count() == 1


async def test_a_stream_on_an_eager_engine_lets_other_calls_in(workflows):
    run = await workflows.aio.start(gated())
    async with aclosing(run.events(idle=seconds(0.01))) as events:
        while await anext(events):
            pass
        await run.signal(go, "now")
        assert "now" in [await run.result() async for _ in events]


@on_sqlite
async def test_waits_hold_no_thread_and_a_cancel_leaves_nothing_behind(idle):
    def greenlets():
        return sum(type(one).__base__ is greenlet.greenlet and bool(one) for one in gc.get_objects())

    before, threads, watcher = greenlets(), threading.active_count(), idle.runtime.watcher
    runs = await asyncio.gather(*(idle.aio.start(counter()) for _ in range(100)))

    async def follow(run):
        async for _ in run.events():
            pass

    calls = [asyncio.create_task(call) for run in runs for call in (run.result(), follow(run), run.update(add, 1))]
    await until(lambda: watcher.waiter_count == 100 and watcher.follower_count == 200)
    assert threading.active_count() < threads + 20
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    assert all(call.cancelled() for call in calls)
    assert (watcher.waiter_count, watcher.follower_count, greenlets()) == (0, 0, before)


@on_sqlite
async def test_a_stream_that_is_left_early_stops_listening(idle):
    run = await idle.aio.start(gated())
    async for _ in await run.events():
        assert idle.runtime.watcher.follower_count == 1
        break
    await until(lambda: idle.runtime.watcher.follower_count == 0)


@on_sqlite
async def test_a_start_that_is_canceled_before_its_turn_is_not_stored(idle):
    await idle.aio.start(gated())
    with idle.runtime.committer._committing, pytest.raises(TimeoutError):
        await asyncio.wait_for(idle.aio.start(gated()), 0.01)
    await idle.aio.start(gated())
    assert await idle.aio.count() == 2


@on_sqlite
async def test_a_cancel_while_the_worker_starts_stops_it_again(idle):
    async def serve():
        async with idle.aio.running():
            await asyncio.Event().wait()

    serving = asyncio.create_task(serve())
    await asyncio.sleep(0)
    serving.cancel()
    await asyncio.wait([serving])
    assert serving.cancelled()
    assert not idle.runtime.has_worker


@on_sqlite
def test_several_loops_share_an_engine(idle):
    async def ask(text):
        results[text] = await (await idle.aio.start(loud(text))).result()

    results = {}
    threads = [threading.Thread(target=asyncio.run, args=[ask(text)]) for text in "abc"]
    with idle.running():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert results == {"a": "A", "b": "B", "c": "C"}


async def test_middleware_sees_the_context_of_each_awaiting_task(tmp_path):
    tenant, seen = ContextVar("tenant"), []

    class Tenants(Middleware):
        def start(self, start):
            before = tenant.get()
            yield
            seen.append((start.workflow_id, before, tenant.get()))

    async def start_as(name):
        tenant.set(name)
        await aio.start(gated(), id=name)

    async with Orchestrator(flows, middleware=[Tenants()], database_url=f"sqlite:///{tmp_path}/db").aio as aio:
        await asyncio.gather(start_as("a"), start_as("b"))
    assert sorted(seen) == [("a", "a", "a"), ("b", "b", "b")]
