import time
from typing import Any

from flask import Blueprint

from orchestrator import (
    Fail,
    Node,
    Refused,
    Signal,
    Start,
    Steps,
    Update,
    current_script,
    each,
    graph,
    script,
    seconds,
    sleep,
    task,
)

go = Signal("go", int)
nudge = Signal("nudge")
add = Update("add", int, int)


@task
def double(number: int) -> int:
    return number * 2


@task
def break_down() -> int:
    raise Fail("out of order")


@task
def hang() -> None:
    print("hanging", flush=True)
    time.sleep(600)


@task
def repeat(value: Any) -> Any:
    return value


@graph
def echo(start: Start, value: Any = None) -> Node[Any]:
    """Gives its input back."""
    return start.then(repeat(value))


@graph
def gated(start: Start) -> Node[int]:
    gate = start.stage("WAITING").then(go.wait())
    return gate.then(double(gate.out))


@graph
def broken(start: Start) -> Node[int]:
    number = start.then(break_down())
    return number.then(double(number.out))


@graph
def family(start: Start, size: int) -> Node[list[Any]]:
    return start.then(each(list(range(size)), lambda number: echo(number)))


@graph
def nap(start: Start) -> Node[int]:
    return start.then(double(1)).stage("ASLEEP").then(sleep(seconds(3))).then(double(2))


@graph
def stuck(start: Start) -> None:
    start.then(hang())


@script
def counter() -> Steps[int]:
    total = 0

    def added(amount: int) -> int:
        nonlocal total
        if amount < 0:
            raise Refused("Only add.")
        total += amount
        current_script().publish("total", total)
        return total

    current_script().on(add, added)
    yield from go.wait()
    return total


def routes(engine):
    own = Blueprint("own", __name__)

    @own.post("/own")
    def start_gated():
        return {"runId": engine.start(gated(), id="own").run_id}

    @own.get("/crash")
    def crash():
        raise RuntimeError("cannot reach postgresql://app:hunter2@db/app")

    return own
