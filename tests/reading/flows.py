"""Workflows whose runs the tests read."""

import threading
from datetime import date

from pydantic import BaseModel

from orchestrator import (
    Fail,
    Limit,
    Node,
    Problem,
    Retry,
    Signal,
    Start,
    Steps,
    any_of,
    continue_as_new,
    current,
    each,
    graph,
    hours,
    minutes,
    script,
    seconds,
    sleep,
    task,
)

calls: list[tuple] = []
broken: set[str] = set()
release = threading.Event()

go = Signal("go")
amount = Signal("amount", int)


class Line(BaseModel):
    sku: str
    count: int


@task
def echo(value: object = None) -> object:
    return value


@task
def double(n: int) -> int:
    return 2 * n


@task
def numbers(count: int) -> list[int]:
    return list(range(count))


@task
def text(size: int) -> str:
    return "x" * size


@task
def book(day: date, line: Line | None = None) -> str:
    return day.isoformat()


@task(retry=Retry(attempts=1))
def do(name: str) -> str:
    if name in broken:
        raise Fail(f"{name} is broken")
    calls.append(("do", name))
    return name


@task(retry=Retry(attempts=1))
def reverse(name: str) -> None:
    if f"un{name}" in broken:
        raise Fail(f"{name} cannot be reversed")
    calls.append(("reverse", name))


@task
def report(failure: Problem) -> None:
    calls.append(("report", failure.message))


@task(undo=reverse)
def hold(name: str) -> None:
    calls.append(("hold", name))


@task(retry=Retry(attempts=30, delay=minutes(1), factor=1))
def flaky(failures: int) -> int:
    if current().attempt <= failures:
        raise ValueError(f"attempt {current().attempt}")
    return current().attempt


@task(limit=Limit(1))
def slow() -> None:
    current().heartbeat({"rows": 7})
    release.wait(60)


@task(queue="far", contract=True)
def remote() -> None: ...


@task(contract=True)
def unwritten() -> None: ...


@graph(timeout=minutes(10), id="order-{number}")
def order(start: Start, number: int, note: str = "") -> Node[int]:
    payment = start.stage("PLACED").then(do("placed").named("placed")).then(amount.wait(timeout=minutes(1)))
    checked = payment.timed_out.then(double(number).named("check"))
    return any_of(payment.received, checked).then(sleep(seconds(5))).then(double(number))


@graph
def quick(start: Start, name: str = "a") -> Node[str]:
    return start.then(do(name))


@graph
def gated(start: Start) -> None:
    start.then(go.wait())


@graph(timeout=seconds(1))
def hurried(start: Start) -> None:
    start.then(go.wait())


@graph
def family(start: Start, size: int) -> None:
    start.then(each(range(size), lambda i: gated() if i % 2 else quick()))


@graph
def retried(start: Start, failures: int) -> Node[int]:
    return start.then(flaky(failures))


@graph
def saga(start: Start, width: int = 2) -> None:
    first = start.then(do("a").named("a").undo(reverse("a")))
    items = first.then(each(range(width), lambda i: do(f"i{i}").undo(reverse(f"i{i}"))).named("items"))
    items.then(go.wait()).then(do("z").named("z"))


@graph
def wide(start: Start, width: int) -> Node[object]:
    listed = start.then(numbers(width))
    doubled = listed.then(each(listed.out, lambda n: double(n)).named("all"))
    return doubled.then(echo(doubled.out)).then(go.wait())


@graph
def heavy(start: Start, count: int) -> None:
    start.then(each(range(count), lambda _: text(60_000)).named("texts"))


@graph
def crowded(start: Start) -> None:
    start.then(each(range(3), lambda _: slow()))


@graph
def stranded(start: Start, far: bool) -> None:
    start.then(remote() if far else unwritten())


@graph
def sleepy(start: Start) -> None:
    start.then(sleep(hours(1)))


@script
def looping(left: int) -> Steps[int]:
    yield from double(left)
    yield from double(left)
    if left:
        yield from continue_as_new(looping(left - 1))
    return left


@graph
def struggling(start: Start, count: int, limit: int) -> None:
    start.then(each(range(count), lambda _: flaky(1), limit=limit).named("all"))


@graph
def scattered(start: Start, count: int, as_map: bool) -> None:
    if as_map:
        start.then(each(range(count), lambda _: remote()).named("all"))
    else:
        for _ in range(count):
            start.then(remote())
