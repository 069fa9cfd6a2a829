from orchestrator import Node, Start, Steps, current, graph, script, seconds, task
from tests.support.ledger import hold_until, record

WAIT = seconds(60)


@task
def double(value: int) -> int:
    return 2 * value


@script
def doubling(value: int) -> Steps[int]:
    """Its timer needs a message with a countdown."""
    yield seconds(0.05)
    return (yield from double(value))


@task(timeout=None)
def hold(name: str) -> int:
    record("began", name=name)
    hold_until("go")
    return current().attempt


@graph
def holding(start: Start, name: str) -> Node[int]:
    return start.then(hold(name))


@task
def tell(queue: str) -> str:
    return current().publish("", queue, {})


@graph
def telling(start: Start, queue: str) -> Node[str]:
    return start.then(tell(queue))


@task(queue="other")
def elsewhere() -> None:
    pass


@graph
def going_elsewhere(start: Start) -> Node[None]:
    return start.then(elsewhere())
