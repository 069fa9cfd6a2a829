"""The runs of relay.py, on Restate."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import restate

from benchmarks.clients import in_flight
from benchmarks.cluster import require
from benchmarks.payloads import relay
from benchmarks.systems import restate as system
from tests.support.processes import Processes

workflow = restate.Workflow("relay")


async def pass_on(text: str, changes: bool) -> str:
    return relay.step(text, changes)


@workflow.main(name="run")
async def run_relay(context: restate.WorkflowContext, request: list[Any]) -> str:
    text, changes = request
    for _ in range(relay.STEPS):
        text = await context.run_typed("pass_on", pass_on, text=text, changes=changes)
    return text


app = restate.app([system.chain, workflow])


def rates(size: int, length: float, at_once: int) -> dict[str, float]:
    with ExitStack() as stack:
        processes = stack.enter_context(Processes(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        served: Any = system.served(stack, processes, f"{__name__}:app")

        def run_all(numbers: Iterator[int], changes: bool) -> int:
            async def run(number: int) -> int:
                text = relay.text_for(number, size)
                result = await served._client._call("POST", f"/relay/{uuid.uuid4()}/run", [text, changes])
                require(result == relay.expected(text, changes))
                return 1

            return len(served._finish(in_flight(run, numbers, at_once)))

        return relay.rates(run_all, length)
