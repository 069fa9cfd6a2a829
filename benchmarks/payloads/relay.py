"""Runs that pass a text through three steps. It uses only what release 0.1.0 has, so that both can run it.

As a program, it takes a size and a number of seconds, and prints the runs a second for each kind of step.
"""

import base64
import itertools
import json
import random
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

from orchestrator import Node, Start, graph, seconds, task

STEPS = 3
KINDS = {"same": False, "changed": True}
"""Whether each step returns a text that differs from the one that it took."""


@cache
def _noise(size: int) -> str:
    return base64.b64encode(random.Random(0).randbytes(size)).decode()[:size]


def text_for(number: int, size: int) -> str:
    """No two runs have the same text, and it does not compress much."""
    return f"{number:016}" + _noise(size - 16)


def step(text: str, changes: bool) -> str:
    return text[1:] + "." if changes else text


def expected(text: str, changes: bool) -> str:
    return text[STEPS:] + "." * STEPS if changes else text


@task
def pass_on(text: str, changes: bool) -> str:
    return step(text, changes)


@graph
def relay(start: Start, text: str, changes: bool) -> Node[str]:
    node = start.then(pass_on(text, changes))
    for _ in range(STEPS - 1):
        node = node.then(pass_on(node.out, changes))
    return node


def rates(run_all: Callable[[Iterator[int], bool], int], length: float) -> dict[str, float]:
    """`run_all` makes a run for each number, and returns how many it made. The clock runs until the last has ended."""
    numbers, found = itertools.count(), {}
    for kind, changes in KINDS.items():
        for share in (1 / 4, 1):  # The first round warms up.
            began = time.perf_counter()
            end = began + length * share
            made = run_all(itertools.takewhile(lambda _: time.perf_counter() < end, numbers), changes)  # noqa: B023
            found[kind] = made / (time.perf_counter() - began)
    return found


def main(size: int, length: float, in_flight: int) -> None:
    from benchmarks.cluster import Cluster, require

    with ExitStack() as stack:
        engine = Cluster(stack, __file__).engine

        def run_all(numbers: Iterator[int], changes: bool) -> int:
            def caller(_: int) -> int:
                made = 0
                for number in numbers:
                    text = text_for(number, size)
                    require(engine.start(relay(text, changes)).result(seconds(120)) == expected(text, changes))
                    made += 1
                return made

            with ThreadPoolExecutor(in_flight) as pool:
                return sum(pool.map(caller, range(in_flight)))

        print(json.dumps(rates(run_all, length)))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
