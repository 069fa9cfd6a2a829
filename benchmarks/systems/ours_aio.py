"""The orchestrator called through `engine.aio`, on the same event loop as the peers' asyncio clients."""

from contextlib import ExitStack
from typing import Any

import uvloop

from benchmarks.clients import AsyncClient, Client, OnEventLoop
from benchmarks.systems import ours
from benchmarks.systems.ours import TIMEOUT, chain, fan_out, gated, go
from tests.support.processes import Processes


class OurAsyncClient(AsyncClient):
    def __init__(self, threaded: ours.OurClient) -> None:
        self._aio, self._threaded = threaded.engine.aio, threaded

    async def chain(self, steps: int, value: int) -> int:
        return await (await self._aio.start(chain(steps, value))).result(TIMEOUT)

    async def waiting_chain(self, steps: int, value: int) -> int:
        return await self._threaded.waiting_chain(steps, value)

    async def fan_out(self, values: list[int]) -> int:
        return await (await self._aio.start(fan_out(values))).result(TIMEOUT)

    async def start_gated(self) -> Any:
        return await self._aio.start(gated())

    async def release(self, run: Any, value: int) -> int:
        await run.signal(go, value)
        return await run.result(TIMEOUT)


def _on_a_loop(stack: ExitStack, threaded: Client) -> Client:
    assert isinstance(threaded, ours.OurClient)
    loop = uvloop.new_event_loop()
    stack.callback(loop.close)
    return OnEventLoop(OurAsyncClient(threaded), loop)


def served(stack: ExitStack, processes: Processes) -> Client:
    return _on_a_loop(stack, ours.served(stack, processes))


def embedded(stack: ExitStack, processes: Processes) -> Client:
    return _on_a_loop(stack, ours.embedded(stack, processes))
