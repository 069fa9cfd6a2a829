"""Workflows and helpers for the tests of retention and erasure."""

from contextlib import contextmanager
from itertools import count

from orchestrator import Retry, Signal, Update, continue_as_new, current_script, days, each, graph, script, task
from tests.flow import flows
from tests.support import insides

entry = Signal("entry", int)
deposit = Update("deposit", int, int)


@script
def ledger(total: int = 0, left: int = 1000):
    """It continues as new after each entry."""
    total += yield entry.wait()
    me = current_script()
    me.publish("total", total)
    return total if left == 1 else (yield continue_as_new(ledger(total, left - 1)))


@script
def account(balance: int = 0):
    me = current_script()
    me.on(deposit, lambda amount: balance + amount)
    yield flows.go.wait()
    yield continue_as_new(account(balance + 1))


@graph
def supervising(start):
    return start.then(ledger(0, 3).options(id="ledger"))


@graph(delete_after=days(100))
def audited(start):
    return start.then(ledger(0, 3).options(id="ledger"))


@graph(archive_after=days(1), delete_after=days(2))
def brief(start):
    return start.then(flows.plain().options(id="of-brief"))


@graph
def tree(start, width: int, depth: int = 2):
    return start.then(each(range(width), lambda _: tree(width, depth - 1) if depth > 1 else flows.plain()))


@graph
def outliving(start):
    return start.then(flows.plain().options(id="early")).then(flows.go.wait())


@task(retry=Retry(attempts=1))
def book(breaks: bool = False) -> None:
    if breaks:
        raise ConnectionError


@graph
def doubtful(start):
    return start.then(book(True).undo(book()))


@graph
def booking(start):
    return start.then(book().undo(book()))


@graph
def booking_trip(start):
    return start.then(booking().options(id="booking").undo()).then(book().named("note")).then(flows.go.wait())


def rows(engine, tables):
    return [insides.count_rows(engine, table) for table in tables]


def family(engine):
    run = engine.start(flows.parent(), id="parent", tags={"team": "a"})
    engine.run("child").signal(flows.go)
    return run


def once_before(monkeypatch, module, name, act):
    real = getattr(module, name)

    def interrupted(*arguments, **options):
        monkeypatch.setattr(module, name, real)
        act()
        return real(*arguments, **options)

    monkeypatch.setattr(module, name, interrupted)


@contextmanager
def failing_from(monkeypatch, module, name, call):
    """Ctrl-C is pressed during this call of the function."""
    real, calls = getattr(module, name), count(1)

    def interrupted(*arguments, **options):
        if next(calls) >= call:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(module, name, interrupted)
        yield
