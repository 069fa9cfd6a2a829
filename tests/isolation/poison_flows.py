"""A task that kills its worker, and slower ones that do not."""

import os
import time

from orchestrator import Node, Retry, Start, all_of, graph, task
from tests.faults.checker import record_attempt, record_effect


@task
def poison() -> None:
    record_attempt()
    time.sleep(0.2)
    os._exit(1)


@task(retry=Retry(attempts=1))
def innocent(n: int) -> int:
    record_attempt()
    time.sleep(1.8)
    record_effect()
    return n


@graph
def poisoned(start: Start) -> None:
    start.then(poison())


@graph
def bystanders(start: Start) -> Node[list[int]]:
    return all_of(*(start.then(innocent(n)) for n in range(2)))
