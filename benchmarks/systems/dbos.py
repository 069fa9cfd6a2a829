"""DBOS at its fastest: workflows are called in the client's own process, with no queue."""

import asyncio
from contextlib import ExitStack
from typing import Any

from dbos import DBOS

from benchmarks import steps
from benchmarks.clients import IN_FLIGHT, TIMEOUT_SECONDS, Client
from tests.support.processes import Processes
from tests.support.services import Postgres

increment = DBOS.step()(steps.increment)


@DBOS.step()
async def increment_in_parallel(value: int) -> int:
    return steps.increment(value)


@DBOS.step()
async def checksum(values: list[int]) -> int:
    return steps.checksum(values)


@DBOS.workflow()
def chain(length: int, value: int) -> int:
    for _ in range(length):
        value = increment(value)
    return value


@DBOS.workflow()
async def fan_out(values: list[int]) -> int:
    return await checksum(await asyncio.gather(*map(increment_in_parallel, values)))


@DBOS.workflow()
def gated() -> int:
    return increment(DBOS.recv(timeout_seconds=TIMEOUT_SECONDS))


class DbosClient(Client):
    def __init__(self, stack: ExitStack, url: str, connections: int) -> None:
        DBOS(
            config={
                "name": "benchmark",
                "system_database_url": url,
                "sys_db_pool_size": connections,
                "log_level": "WARNING",
            }
        )
        DBOS.launch()
        stack.callback(DBOS.destroy)
        # DBOS makes its own thread pool the loop's executor, which `asyncio.run` would shut down.
        self._loop = asyncio.new_event_loop()

    def chain(self, steps: int, value: int) -> int:
        return chain(steps, value)

    def fan_out(self, values: list[int]) -> int:
        return self._loop.run_until_complete(fan_out(values))

    def start_gated(self) -> Any:
        return DBOS.start_workflow(gated)

    def release(self, run: Any, value: int) -> int:
        DBOS.send(run.workflow_id, value)
        return run.get_result()


def served(stack: ExitStack, processes: Processes) -> Client:
    return DbosClient(stack, stack.enter_context(Postgres()).new_database(), connections=IN_FLIGHT)


def embedded(stack: ExitStack, processes: Processes) -> Client:
    # With more connections, its threads only fight over SQLite's one write lock.
    return DbosClient(stack, f"sqlite:///{processes.directory / 'dbos.db'}", connections=4)
