"""Workflows for the tests of schedules and retention."""

from datetime import UTC, datetime

from orchestrator import Fail, Node, Signal, Start, Steps, continue_as_new, graph, minutes, script, sleep, task

NOON = datetime(2030, 1, 7, 12, 0, 30, tzinfo=UTC)

go = Signal("go")
seen: list[object] = []


@task
def note(value: str) -> str:
    seen.append(value)
    return value


@task
def fail() -> None:
    raise Fail("on purpose")


@graph
def plain(start: Start, value: str = "plain") -> Node[str]:
    return start.then(note(value))


@graph
def failing(start: Start) -> None:
    start.then(fail())


@graph
def report(start: Start, at: datetime, region: str = "") -> Node[str]:
    return start.then(note(region + at.isoformat()))


@graph
def slow(start: Start, at: datetime, length: float) -> None:
    """Notes its minute as it begins, and again if it is undone."""
    start.then(note(f"{at:%H:%M}").undo(note(f"undo {at:%H:%M}"))).then(sleep(minutes(length)))


@graph
def gated(start: Start) -> Node[str]:
    return start.stage("waiting").then(go.wait()).then(note("through"))


@graph
def parent(start: Start) -> Node[str]:
    return start.then(gated().options(id="child")).then(note("parent"))


@graph
def abandoning(start: Start) -> None:
    start.then(gated().options(id="child").detached()).then(note("left"))


@script
def looping(left: int) -> Steps[None]:
    if left:
        yield from continue_as_new(looping(left - 1))
    yield from go.wait()
