"""The same work as `@script async def` workflows, written as the peers' are, and called through `engine.aio`."""

import asyncio
from contextlib import ExitStack
from typing import Any

import uvloop

from benchmarks.clients import AsyncClient, Client, OnEventLoop
from benchmarks.systems import ours
from benchmarks.systems.ours import TIMEOUT, checksum, go, increment, wait_and_increment
from orchestrator import Orchestrator, Step, script
from tests.support.processes import Processes


@script
async def awaited_chain(length: int, value: int) -> int:
    for _ in range(length):
        value = await increment(value)
    return value


@script
async def awaited_waiting_chain(length: int, value: int) -> int:
    for _ in range(length):
        value = await wait_and_increment(value)
    return value


@script
async def awaited_fan_out(values: list[int]) -> int:
    return await checksum(await asyncio.gather(*map(increment, values)))


@script
async def awaited_gate() -> int:
    return await increment(await go.wait())


class ScriptClient(AsyncClient):
    def __init__(self, engine: Orchestrator) -> None:
        self._aio = engine.aio

    async def _result(self, call: Step[int]) -> int:
        return await (await self._aio.start(call)).result(TIMEOUT)

    async def chain(self, steps: int, value: int) -> int:
        return await self._result(awaited_chain(steps, value))

    async def waiting_chain(self, steps: int, value: int) -> int:
        return await self._result(awaited_waiting_chain(steps, value))

    async def fan_out(self, values: list[int]) -> int:
        return await self._result(awaited_fan_out(values))

    async def start_gated(self) -> Any:
        return await self._aio.start(awaited_gate())

    async def release(self, run: Any, value: int) -> int:
        await run.signal(go, value)
        return await run.result(TIMEOUT)


def _on_a_loop(stack: ExitStack, threaded: Client) -> Client:
    assert isinstance(threaded, ours.OurClient)
    loop = uvloop.new_event_loop()
    stack.callback(loop.close)
    return OnEventLoop(ScriptClient(threaded.engine), loop)


def served(stack: ExitStack, processes: Processes) -> Client:
    return _on_a_loop(stack, ours.served(stack, processes, more=[__name__]))


def embedded(stack: ExitStack, processes: Processes) -> Client:
    return _on_a_loop(stack, ours.embedded(stack, processes))
