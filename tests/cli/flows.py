"""Workflows for the command line's tests."""

import logging
import os
import time
from pathlib import Path

from orchestrator import (
    Fail,
    Node,
    Refused,
    Retry,
    Signal,
    Start,
    Steps,
    Update,
    continue_as_new,
    current,
    current_script,
    graph,
    hours,
    script,
    task,
)

log = logging.getLogger(__name__)
approved = Signal("approved", str)
deposit = Update("deposit", int, int)


@task
def greet(name: str) -> str:
    """Say hello."""
    log.info("Greeting.")
    return f"Hello, {name}"


@task(queue="math")
def add(a: int, b: int) -> int:
    return a + b


@task
def process_id() -> int:
    return os.getpid()


@task
def refuse(message: str) -> str:
    raise Fail(message)


@task(retry=Retry(attempts=2, delay=hours(1)))
def stumble() -> str:
    if current().attempt == 1:
        raise ConnectionError("The first attempt always fails.")
    return "steady"


@task
def hold(until_file: str) -> int:
    log.info("Holding.")
    while not Path(until_file).exists():
        time.sleep(0.02)
    return current().attempt


@graph(id="hello-{name}")
def hello(start: Start, name: str) -> Node[str]:
    """Greet someone."""
    return start.then(greet(name))


@graph
def total(start: Start, a: int, b: int = 1) -> Node[int]:
    return start.then(add(a, b))


@graph
def where(start: Start) -> Node[int]:
    return start.then(process_id())


@graph
def approval(start: Start) -> Node[str]:
    gate = start.then(greet("clerk")).stage("AWAITING_APPROVAL").then(approved.wait())
    return gate.then(greet(gate.out))


@graph
def doomed(start: Start, message: str = "No.") -> Node[str]:
    return start.then(refuse(message))


@graph
def shaky(start: Start) -> Node[str]:
    return start.then(stumble())


@graph
def family(start: Start) -> Node[str]:
    return start.then(hello("child"))


@graph
def held(start: Start, until_file: str) -> Node[int]:
    return start.then(hold(until_file))


@script
def till() -> Steps[None]:
    context, amounts = current_script(), []

    def take(amount: int) -> int:
        if amount <= 0:
            raise Refused("Only positive amounts.")
        amounts.append(amount)
        context.publish("amounts", amounts)
        return sum(amounts)

    context.on(deposit, take)
    yield from approved.wait()


@script
def countdown(left: int) -> Steps[str]:
    if left:
        yield from continue_as_new(countdown(left - 1))
    return "lift-off"


@graph
def irreversible(start: Start) -> None:
    start.then(greet("clerk").undo(refuse("No way back."))).then(refuse("No."))
