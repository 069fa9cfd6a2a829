"""An async task that starts a run and awaits its result works in a test as it does on a worker."""

from orchestrator import script, task


def test_an_async_task_awaits_another_run(workflows):
    calls = []

    @task
    async def double(value: int) -> int:
        calls.append(value)
        return 2 * value

    @script
    async def quadruple(value: int) -> int:
        return await double(await double(value))

    @task
    async def outer() -> int:
        run = await workflows.aio.start(quadruple(1))
        return await run.result()

    assert workflows.result(outer()) == 4
    assert calls == [1, 2]
