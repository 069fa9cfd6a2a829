"""Tasks that run whatever function a test gives them."""

import itertools

from orchestrator import Node, Retry, Start, graph, seconds, task

PATIENCE = seconds(60)
TWICE = Retry(attempts=2, delay=seconds(0))
_functions, _numbers = {}, itertools.count()


@task(retry=TWICE)
def call(number: int) -> object:
    return _functions[number]()


@task(retry=TWICE, transactional=True)
def call_in_transaction(number: int) -> object:
    return _functions[number]()


@graph
def calling(start: Start, number: int, timeout: float | None, transactional: bool) -> Node[object]:
    step = (call_in_transaction if transactional else call)(number).named("step")
    return start.then(step.options(timeout=seconds(timeout)) if timeout else step)


def one_step(function, timeout=None, transactional=False):
    """A workflow whose only step calls the function, plain or async, and is attempted at most twice."""
    _functions[number := next(_numbers)] = function
    return calling(number, timeout, transactional)
