"""The samples, a map and a script. Every handler, the samples' too, notes its start and its end in the ledger."""

import time

from orchestrator import Node, Signal, Start, Steps, each, graph, script, seconds, side_effect, sleep, task
from orchestrator.runtime.worker.handlers import Handlers
from orchestrator_samples.bank import transfers
from orchestrator_samples.orders import consignment, email, order, payment
from tests.faults.checker import record_attempt, record_effect

MODULES = [__name__, *(module.__name__ for module in (transfers, order, email, payment, consignment))]
WIDTH = 6
WORK_SECONDS = 0.03  # so that a kill finds work in flight

added = Signal("added", int)


@task
def square(n: int) -> int:
    time.sleep(WORK_SECONDS)
    return n * n


@task
def total(numbers: list[int]) -> int:
    return sum(numbers)


@graph(id="map-{n}")
def squares(start: Start, n: int) -> Node[int]:
    mapped = start.then(each(range(n, n + WIDTH), square, limit=3))
    return mapped.then(total(mapped.out))


@script(id="script-{n}")
def adder(n: int) -> Steps[int]:
    first = yield from added.wait()
    squared = yield from square(first)
    yield from sleep(seconds(0.5))
    second = yield from added.wait()
    doubled = yield from side_effect(lambda: 2 * second)
    return (yield from total([squared, doubled]))


def _noted(handlers, context, call, result, outcome=Handlers.outcome):
    def noted():
        record_attempt()
        value = call()
        if context._connection is None:  # A transactional task has its effect only when its outcome commits.
            record_effect()
        return value

    return outcome(handlers, context, noted, result)


Handlers.outcome = _noted
