"""Async tasks share one event loop, which none of them can end."""

import asyncio
import sys
import threading

import pytest

from orchestrator import RunFailed
from tests.isolation.flows import PATIENCE, one_step
from tests.support.waiting import eventually


async def leave(error):
    raise error


async def exit_under_gather():
    await asyncio.gather(leave(SystemExit(2)))


async def interrupt_in_a_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(leave(KeyboardInterrupt()))


async def exit_in_a_stray_task():
    stray = asyncio.create_task(leave(SystemExit(2)))
    await asyncio.wait([stray])
    stray.exception()


async def exit_in_a_callback():
    asyncio.get_running_loop().call_soon(sys.exit)
    await asyncio.sleep(0)


async def stop_the_loop():
    asyncio.get_running_loop().stop()
    await asyncio.sleep(0)


async def close_the_loop():
    asyncio.get_running_loop().stop()
    asyncio.get_running_loop().close()


async def shut_its_threads_down():
    await asyncio.get_running_loop().shutdown_default_executor()


async def cancel_all_other_tasks():
    for other in asyncio.all_tasks() - {asyncio.current_task()}:
        other.cancel()


@pytest.mark.parametrize(
    ("unruly", "failure"),
    [
        (exit_under_gather, "SystemExit"),
        (interrupt_in_a_task_group, "KeyboardInterrupt"),
        (exit_in_a_stray_task, None),
        (exit_in_a_callback, None),
        (stop_the_loop, None),
        (close_the_loop, "DefinitionError"),
        (shut_its_threads_down, "DefinitionError"),
        (cancel_all_other_tasks, None),
    ],
)
def test_a_task_that_is_waiting_survives_what_another_does_to_the_loop(live, unruly, failure):
    starts, go_on = [], threading.Event()

    async def bystander():
        starts.append(1)
        await asyncio.to_thread(go_on.wait, PATIENCE.seconds)
        return await asyncio.to_thread(len, starts)

    waiting = live.start(one_step(bystander))
    eventually(lambda: starts)
    try:
        ended = live.start(one_step(unruly)).wait(PATIENCE)
    finally:
        go_on.set()

    assert (ended.info.failure and ended.info.failure.type) == failure
    assert waiting.result(PATIENCE) == 1


def test_a_blocked_loop_is_reported_with_its_task_and_what_timed_out_behind_it_never_begins(live, caplog):
    blocking, go_on, charges = threading.Event(), threading.Event(), []

    async def block():
        blocking.set()
        go_on.wait(PATIENCE.seconds)

    async def blocker():
        await asyncio.gather(block())

    async def charge():
        charges.append(1)

    blocked = live.start(one_step(blocker))
    try:
        assert blocking.wait(PATIENCE.seconds)
        with pytest.raises(RunFailed, match="Timeout"):
            live.start(one_step(charge, timeout=0.05)).result(PATIENCE)
        eventually(lambda: f"The task call blocks it at {__file__}" in caplog.text)
        eventually(lambda: "The task call blocks it at" in str(live.health()))
    finally:
        go_on.set()

    blocked.result(PATIENCE)
    live.start(one_step(lambda: asyncio.sleep(0))).result(PATIENCE)
    eventually(lambda: "blocks it" not in str(live.health()))
    assert charges == []
