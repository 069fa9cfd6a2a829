"""The orchestrator as users run it: default settings, full history, and one `start` call for each run."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from benchmarks import steps
from benchmarks.clients import TIMEOUT_SECONDS, WAITING_IN_FLIGHT, Client, in_flight
from orchestrator import Node, Orchestrator, Signal, Start, each, graph, seconds, task
from tests.support.processes import Processes
from tests.support.services import PgBouncer, Postgres, Redis

TIMEOUT = seconds(TIMEOUT_SECONDS)

go = Signal("go", int)


@task
def increment(value: int) -> int:
    return steps.increment(value)


@task
async def wait_and_increment(value: int) -> int:
    return await steps.wait_and_increment(value)


@task
def checksum(values: list[int]) -> int:
    return steps.checksum(values)


@graph
def chain(start: Start, length: int, value: int) -> Node[int]:
    node = start.then(increment(value))
    for _ in range(length - 1):
        node = node.then(increment(node.out))
    return node


@graph
def waiting_chain(start: Start, length: int, value: int) -> Node[int]:
    node = start.then(wait_and_increment(value))
    for _ in range(length - 1):
        node = node.then(wait_and_increment(node.out))
    return node


@graph
def fan_out(start: Start, values: list[int]) -> Node[int]:
    results = start.then(each(values, lambda value: increment(value)))
    return results.then(checksum(results.out))


@graph
def gated(start: Start) -> Node[int]:
    gate = start.then(go.wait())
    return gate.then(increment(gate.out))


class OurClient(Client):
    def __init__(self) -> None:
        self.engine = Orchestrator(__name__)

    def chain(self, steps: int, value: int) -> int:
        return self.engine.start(chain(steps, value)).result(timeout=TIMEOUT)

    async def waiting_chain(self, steps: int, value: int) -> int:
        return await (await self.engine.aio.start(waiting_chain(steps, value))).result(TIMEOUT)

    def waiting_chains(self, steps: int, values: Iterator[int]) -> dict[int, int]:
        """So many callers are coroutines, and not threads."""
        return asyncio.run(in_flight(partial(self.waiting_chain, steps), values, WAITING_IN_FLIGHT))

    def fan_out(self, values: list[int]) -> int:
        return self.engine.start(fan_out(values)).result(timeout=TIMEOUT)

    def start_gated(self) -> Any:
        return self.engine.start(gated())

    def release(self, run: Any, value: int) -> int:
        run.signal(go, value)
        return run.result(timeout=TIMEOUT)


def served(stack: ExitStack, processes: Processes, pooler: bool = False, more: Sequence[str] = ()) -> Client:
    postgres = stack.enter_context(Postgres())
    url = postgres.new_database()
    if pooler:
        url = stack.enter_context(PgBouncer(postgres, server_round_robin=0)).url_for(url)
    os.environ["ORCHESTRATOR_DATABASE_URL"] = url
    os.environ["ORCHESTRATOR_BROKER_URL"] = stack.enter_context(Redis()).url
    processes.orchestrator("worker", __name__, *more)
    processes.orchestrator("beat")
    client = OurClient()
    stack.enter_context(client.engine)
    return client


def embedded(stack: ExitStack, processes: Processes) -> Client:
    os.environ["ORCHESTRATOR_DATABASE_URL"] = f"sqlite:///{processes.directory / 'orchestrator.db'}"
    client = OurClient()
    stack.enter_context(stack.enter_context(client.engine).running())
    return client
