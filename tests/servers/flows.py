"""Workflows for the tests of database servers and connections."""

from orchestrator import Node, Signal, Start, each, graph, seconds, task

PATIENCE = seconds(60)

go = Signal("go", str)
calls: list[str] = []


@task
def echo(text: str) -> str:
    return text


@graph
def relay(start: Start, text: str) -> Node[str]:
    first = start.then(echo(text))
    second = first.then(echo(first.out))
    return second.then(echo(second.out))


@graph
def gated(start: Start) -> Node[str]:
    gate = start.then(go.wait())
    return gate.then(echo(gate.out))


@task
def many(count: int) -> list[str]:
    calls.append("many")
    return ["item"] * count


@graph
def wide(start: Start, count: int) -> Node[list[str]]:
    items = start.then(many(count))
    return items.then(each(items.out, echo))
