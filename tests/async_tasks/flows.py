"""Tasks that await whatever a test gives them, and a gate at which coroutines wait."""

import asyncio
import itertools

from orchestrator import Node, Retry, Start, graph, seconds, task

PATIENCE = seconds(60)
TWICE = Retry(attempts=2, delay=seconds(0))
functions, _numbers = {}, itertools.count()


@task(retry=TWICE)
async def await_it(number: int) -> object:
    return await functions[number]()


@task
def plain() -> str:
    return "plain"


@graph
def awaiting(start: Start, number: int, timeout: float | None, priority: int) -> Node[object]:
    step = await_it(number).named("step").options(priority=priority)
    return start.then(step.options(timeout=seconds(timeout)) if timeout else step)


@graph
def blocking(start: Start) -> Node[str]:
    return start.then(plain())


def numbered(function):
    functions[number := next(_numbers)] = function
    return number


def one_step(function, timeout=None, priority=0):
    return awaiting(numbered(function), timeout, priority)


class Gate:
    def __init__(self):
        self.inside = self.most = self.entered = self.canceled = 0
        self._event, self._loop, self._is_open = asyncio.Event(), None, False

    async def wait(self):
        self._loop = asyncio.get_running_loop()
        self.entered += 1
        self.inside += 1
        self.most = max(self.most, self.inside)
        try:
            await (asyncio.sleep(0) if self._is_open else self._event.wait())
        except asyncio.CancelledError:
            self.canceled += 1
            raise
        finally:
            self.inside -= 1
        return "passed"

    def open(self):
        self._is_open = True
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._event.set)
