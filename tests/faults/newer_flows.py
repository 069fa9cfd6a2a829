"""The next release of `flows`, which has one more task."""

from orchestrator import Node, Start, current, graph, task
from tests.faults.checker import record_attempt
from tests.faults.flows import step


@task
def novel() -> int:
    record_attempt()
    return current().attempt


@graph
def upgraded(start: Start) -> Node[int]:
    return start.then(step("a")).then(novel()).then(step("c"))
