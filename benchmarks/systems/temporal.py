"""Temporal's development server, with the worker beside the client so that starts can be eager."""

import asyncio
import uuid
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client as Temporal
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks import steps
from benchmarks.clients import TIMEOUT_SECONDS, AsyncClient, Client, OnEventLoop
from benchmarks.systems import peer_program
from tests.support.ports import free_port
from tests.support.processes import Processes

QUEUE = "benchmark"
TIMEOUT = timedelta(seconds=TIMEOUT_SECONDS)


@activity.defn
async def increment(value: int) -> int:
    return steps.increment(value)


@activity.defn
async def checksum(values: list[int]) -> int:
    return steps.checksum(values)


async def perform(step: Any, argument: object) -> int:
    return await workflow.execute_local_activity(step, argument, start_to_close_timeout=TIMEOUT)


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, length: int, value: int) -> int:
        for _ in range(length):
            value = await perform(increment, value)
        return value


@workflow.defn
class FanOut:
    @workflow.run
    async def run(self, values: list[int]) -> int:
        return await perform(checksum, await asyncio.gather(*(perform(increment, value) for value in values)))


@workflow.defn
class Gated:
    def __init__(self) -> None:
        self._value: int | None = None

    @workflow.signal
    def go(self, value: int) -> None:
        self._value = value

    @workflow.run
    async def run(self) -> int:
        await workflow.wait_condition(lambda: self._value is not None)
        return await perform(increment, self._value)


class TemporalClient(AsyncClient):
    def __init__(self, temporal: Temporal) -> None:
        self._temporal = temporal

    async def chain(self, steps: int, value: int) -> int:
        return await (await self._start(Chain.run, steps, value)).result()

    async def fan_out(self, values: list[int]) -> int:
        return await (await self._start(FanOut.run, values)).result()

    async def start_gated(self) -> Any:
        return await self._start(Gated.run)

    async def release(self, run: Any, value: int) -> int:
        await run.signal(Gated.go, value)
        return await run.result()

    async def _start(self, definition: Any, *arguments: object) -> Any:
        return await self._temporal.start_workflow(
            definition, args=arguments, id=str(uuid.uuid4()), task_queue=QUEUE, request_eager_start=True
        )


def served(stack: ExitStack, processes: Processes) -> Client:
    port = free_port()
    options = ["--headless", "--ip=127.0.0.1", f"--port={port}", "--db-filename=temporal.db"]
    tuning = [
        "--sqlite-pragma=journal_mode=WAL",
        "--sqlite-pragma=synchronous=FULL",
        "--dynamic-config-value=system.enableEagerWorkflowStart=true",
        # At its default of 20, each task waits up to 50 ms to be noticed.
        "--dynamic-config-value=history.transferProcessorMaxPollRPS=10000",
    ]
    server = processes.start(peer_program("temporal"), "server", "start-dev", *options, *tuning)
    server.wait_for_output("Temporal Server:")

    async def connect() -> tuple[Temporal, Worker]:
        temporal = await Temporal.connect(f"127.0.0.1:{port}")
        return temporal, Worker(
            temporal,
            task_queue=QUEUE,
            workflows=[Chain, FanOut, Gated],
            activities=[increment, checksum],
            workflow_runner=UnsandboxedWorkflowRunner(),
        )

    loop = uvloop.new_event_loop()
    temporal, worker = loop.run_until_complete(connect())
    working = loop.create_task(worker.run())
    stack.callback(lambda: loop.run_until_complete(asyncio.gather(working, loop.create_task(worker.shutdown()))))
    return OnEventLoop(TemporalClient(temporal), loop)
