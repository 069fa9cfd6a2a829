"""An asyncio timeout that a script does not catch."""

import asyncio

import anyio
import pytest

from orchestrator import RunFailed, Signal, script, task

approved = Signal("approved", str)


@task
def reserve() -> None: ...


@task
def release() -> None: ...


async def by_timeout():
    async with asyncio.timeout(3600):
        return await approved.wait()


async def by_anyio():
    with anyio.fail_after(3600):
        return await approved.wait()


async def in_a_group():
    async with asyncio.TaskGroup() as group:
        waiting = group.create_task(asyncio.wait_for(approved.wait(), 3600))
    return waiting.result()


@pytest.mark.parametrize("wait", [by_timeout, by_anyio, in_a_group])
@pytest.mark.parametrize("has_undo", [False, True])
def test_it_fails_the_run_and_a_retry_waits_afresh(workflows, wait, has_undo):
    @script
    async def flow() -> str:
        await (reserve().undo(release()) if has_undo else reserve())
        return await wait()

    run = workflows.start(flow())
    with pytest.raises(RunFailed, match="TimeoutError in timeout: A timeout ran out"):
        run.result()
    assert len(workflows.calls(release)) == has_undo
    run.retry()
    again = workflows.run(run.workflow_id)
    assert again.describe().awaited_signals == ["approved"]
    again.signal(approved, "at last")
    assert again.result() == "at last"


def test_a_timeout_error_that_no_timer_caused_blocks_the_run(workflows):
    @script
    async def flow() -> None:
        await reserve()
        raise TimeoutError("A socket was silent.")

    assert "A socket was silent" in workflows.start(flow()).describe().blocked
