"""Decorated tasks, graphs and scripts are called as their callers wrote it."""

import asyncio
import functools
import os
from datetime import date
from decimal import Decimal
from unittest import mock

import pytest
import tenacity
from pydantic import validate_call

from orchestrator import Invalid, Node, Orchestrator, RunFailed, Start, Steps, each, graph, script, task
from tests.engine.steps import do
from tests.support import insides


class Session:
    """Something that cannot be stored."""


def recording(shapes):
    def decorate(fn):
        @functools.wraps(fn)
        def wrapper(*args, **kwargs):
            shapes.append((tuple(one for one in args if not isinstance(one, Start)), dict(kwargs.items())))
            return fn(*args, **kwargs)

        return wrapper

    return decorate


def in_front(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(Session(), *args, **kwargs)

    return wrapper


def in_front_indirectly(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        args = (Session(), *args)
        return fn(*args, **kwargs)

    return wrapper


def by_keyword(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, session=Session(), **kwargs)

    return wrapper


def unless_given(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        kwargs.setdefault("session", Session())
        return fn(*args, **kwargs)

    return wrapper


def spelled_out(fn):
    @functools.wraps(fn)
    def wrapper(day, price=Decimal(1)):
        return fn(session=Session(), day=day, price=price)

    return wrapper


def typed_first(session: Session, day: date, price: Decimal = Decimal(1)) -> str:
    return f"{type(session).__name__} {day.year} {price!r}"


def untyped_first(session, day: date, price: Decimal = Decimal(1)) -> str:
    return typed_first(session, day, price)


def typed_last(day: date, price: Decimal = Decimal(1), *, session: Session) -> str:
    return typed_first(session, day, price)


def untyped_last(day: date, price: Decimal = Decimal(1), *, session) -> str:
    return typed_first(session, day, price)


def run(engine, make_step):
    @graph
    def flow(start: Start) -> Node[object]:
        return start.then(make_step())

    return engine.start(flow()).result()


def run_from_json(engine, declared, input):
    engine.registry.add([declared])
    return engine.start_graph({"tasks": [{"id": "it", "action": declared.name, "input": input}]}).result()["it"]


@pytest.mark.parametrize("kind", ["task", "graph", "script", "contract"])
@pytest.mark.parametrize("written", [((1, 2, 3), {}), ((1,), {"b": 2}), ((), {"a": 1, "b": 2, "c": 3})])
def test_a_wrapper_sees_the_call_as_it_was_written(stored, kind, written):
    shapes = []

    def plain(a: int, b: int, c: int = 0) -> None: ...

    def lay_out(start: Start, a: int, b: int, c: int = 0) -> None: ...

    def steps(a: int, b: int, c: int = 0) -> Steps[None]:
        yield do("one")
        yield do("two")

    if kind == "contract":
        declared = task(plain, contract=True)
        stored.registry.add([declared.implement(recording(shapes)(plain))])
    else:
        declare, fn = {"task": (task, plain), "graph": (graph, lay_out), "script": (script, steps)}[kind]
        declared = declare(recording(shapes)(fn))
    insides.script_cache(stored).keep_at_most(0)
    run(stored, lambda: declared(*written[0], **written[1]))
    if kind in ("graph", "script"):
        stored.start(declared(*written[0], **written[1])).result()
    assert shapes
    assert all(shape == written for shape in shapes)


def test_a_call_that_nobody_wrote_passes_required_arguments_by_position(engine):
    shapes = []

    @task
    @recording(shapes)
    def release(a: int, b: int = 0) -> None: ...

    @task(undo=release)
    @recording(shapes)
    def hold(a: int, b: int = 0) -> None: ...

    @script
    @recording(shapes)
    def named(a: int, b: int = 0) -> None: ...

    run_from_json(engine, hold, {"a": 1, "b": 2})
    engine.registry.add([named])
    engine.start_by_name("named", {"a": 1, "b": 2}).result()
    assert shapes == [((1,), {"b": 2})] * 2

    @graph
    def failing(start: Start) -> None:
        start.then(hold(a=3, b=4)).then(task(lambda: 1 / 0, name="broken")())

    with pytest.raises(RunFailed):
        engine.start(failing()).result()
    assert shapes[2:] == [((), {"a": 3, "b": 4}), ((3,), {"b": 4})]


@pytest.mark.parametrize(
    ("inject", "fn"),
    [
        *((inject, fn) for inject in (in_front, in_front_indirectly) for fn in (typed_first, untyped_first)),
        *((inject, fn) for inject in (by_keyword, unless_given) for fn in (typed_last, untyped_last)),
        (spelled_out, typed_first),
    ],
)
def test_a_decorator_may_supply_an_argument(inject, fn):
    step, day = task(inject(fn)), date(2030, 1, 2)
    for call, price in [
        (lambda: step(day), 1),
        (lambda: step(day, Decimal(2)), 2),
        (lambda: step(day, price=Decimal(3)), 3),
        (lambda: step(day=day), 1),
    ]:
        with Orchestrator(eager=True) as engine:
            assert run(engine, call) == f"Session 2030 Decimal('{price}')"
    with Orchestrator(eager=True) as engine:
        assert run_from_json(engine, step, {"day": "2030-01-02", "price": "4"}) == "Session 2030 Decimal('4')"


def test_a_stub_does_without_what_the_decorator_supplies(workflows):
    step = task(in_front_indirectly(typed_first))
    workflows.stub(step, lambda when, cost: f"{when} {cost}")
    assert run(workflows, lambda: step(date(2030, 1, 2))) == "2030-01-02 1"


def test_well_known_decorators_work(engine):
    failures = [ConnectionError()]

    @task
    @tenacity.retry(stop=tenacity.stop_after_attempt(2))
    async def retried(n: int) -> int:
        await asyncio.sleep(0)
        if failures:
            raise failures.pop()
        return n + 1

    @task
    @functools.cache
    def cached(n: int) -> int:
        return n + 1

    @task
    @mock.patch("os.getlogin", return_value="ada")
    def patched(n: int, getlogin) -> int:
        return n + (os.getlogin is getlogin)

    @task
    @validate_call
    def validated(n: int, /) -> int:
        return n + 1

    def add(session: Session, n: int, *, more: int) -> int:
        return n + more

    partly = task(functools.partial(add, Session(), more=1), name="partly")

    @script
    @validate_call
    def flow(n: int) -> Steps[list[int]]:
        for step in (retried, cached, patched, validated):
            n = yield from step(n)
        return (yield from each([n], partly))

    assert engine.start(flow(0)).result() == [5]


def test_a_wrapper_may_take_an_option_of_its_own(engine):
    def skippable(fn):
        @functools.wraps(fn)
        def wrapper(*args, dry_run=False, **kwargs):
            return "dry" if dry_run else fn(*args, **kwargs)

        return wrapper

    step = task(skippable(lambda n: "wet"), name="step")
    assert run(engine, lambda: step(1, dry_run=True)) == "dry"


@pytest.mark.parametrize("decorate", [lambda fn: fn, recording([]), by_keyword])
def test_an_argument_that_is_plainly_missing_is_refused_at_the_call(decorate):
    def ship(order: int, address: str, session=None) -> None: ...

    with pytest.raises(Invalid, match="missing a required argument: 'address'"):
        task(decorate(ship))(1)


def test_an_argument_that_no_decorator_supplied_after_all_blocks_the_run(engine):
    @task
    @unless_given
    def ship(order: int, address: str, session: Session) -> None: ...

    @graph
    def flow(start: Start) -> None:
        start.then(ship(1))

    waiting = engine.start(flow()).describe().waiting_for
    assert "Blocked" in waiting
    assert "'address'" in waiting
