"""Fibonacci numbers by recursive child workflows. A waiting parent holds no worker."""

from typing import Annotated

from flask import Blueprint, Response
from pydantic import Field

from orchestrator import Node, Orchestrator, Start, all_of, graph, task
from orchestrator_samples.starting import SampleRun, accepted
from orchestrator_web.endpoints import Shape, endpoint, engine, needs

Position = Annotated[int, Field(ge=0, le=18)]  # The runs grow as fast as the result, and 18 takes 5,167.


@task(name="Add")
def add(a: int, b: int) -> int:
    return a + b


@graph(name="Fibonacci")
def fibonacci(start: Start, n: Position) -> Node[int]:
    """The nth Fibonacci number, from two child workflows."""
    if n <= 2:
        return start.then(add(min(n, 1), 0))
    first, second = (start.then(fibonacci(n - back).named(f"fibonacci-{n - back}")) for back in (1, 2))
    return all_of(first, second).then(add(first.out, second.out))


class FibonacciRequest(Shape):
    n: Position


numbers = Blueprint("fibonacci", __name__)


def routes(_: Orchestrator) -> Blueprint:
    return numbers


@numbers.post("/fibonacci")
@needs("client")
@endpoint("Fibonacci sample", {202: SampleRun})
def start_fibonacci(json: FibonacciRequest) -> Response:
    """Compute a Fibonacci number."""
    return accepted(engine().start(fibonacci(json.n)))
