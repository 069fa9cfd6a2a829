"""A run with one huge result, which the next step takes."""

from orchestrator import Node, Start, graph, task


@task
def produce(size: int) -> str:
    return "x" * size


@task
def length_of(text: str) -> int:
    return len(text)


@graph
def huge(start: Start, size: int) -> Node[str]:
    produced = start.then(produce(size))
    produced.then(length_of(produced.out))
    return produced
