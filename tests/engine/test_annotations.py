"""Annotations that cannot be read when the function is defined."""

import importlib
import sys
import textwrap
import uuid

import pytest

from orchestrator import DefinitionError, Orchestrator

# From 3.14 on, annotations are deferred with no import.
DEFERRALS = ["from __future__ import annotations", *[""] * (sys.version_info >= (3, 14))]


@pytest.fixture(params=DEFERRALS, ids=lambda line: "as text" if line else "deferred")
def load(request, tmp_path, monkeypatch):
    name = f"flows_{uuid.uuid4().hex}"

    def load(source):
        (tmp_path / f"{name}.py").write_text(f"{request.param}\n{textwrap.dedent(source)}")
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module(name)

    yield load
    sys.modules.pop(name, None)


def test_what_is_never_stored_may_be_imported_for_type_checkers_only(load):
    flows = load("""
        import functools
        from typing import TYPE_CHECKING
        from orchestrator import graph, script, task

        if TYPE_CHECKING:
            import orchestrator
            from collections.abc import Callable
            from orchestrator import Node, Start, Steps
            from sqlalchemy.orm import Session

        def with_session(fn):
            @functools.wraps(fn)
            def wrapper(*args, **kwargs):
                kwargs.setdefault("session", "!")
                return fn(*args, **kwargs)
            return wrapper

        @task
        @with_session
        def shout(text: str, session: Session, change: Callable[[str], str] = str.upper) -> tuple[str, str]:
            return change(text), session

        @script
        def inner(text: str) -> Steps[tuple[str, str]]:
            return (yield from shout(text))

        @graph
        def middle(begin: orchestrator.Start, text: str) -> orchestrator.Node[tuple[str, str]]:
            return begin.then(inner(text))

        @graph
        def outer(begin: Start, text: str) -> Node[tuple[str, str]] | None:
            return begin.then(middle(text))
    """)
    with Orchestrator(flows, eager=True) as engine:
        assert engine.start(flows.outer("a")).result() == ("A", "!")
        assert {tuple(one.parameters) for one in engine.registry.definitions()} == {("text",)}


def test_a_stored_type_that_is_not_imported_is_refused_with_the_remedy(load):
    flows = load("""
        from orchestrator import task

        @task
        def ship(order: Order, note: Note = None) -> None: ...
    """)
    with pytest.raises(DefinitionError, match=r"'Order' is not defined.*outside `if TYPE_CHECKING`"):
        flows.ship(1)
    with pytest.raises(DefinitionError, match="'Note' is not defined"):
        flows.ship(1, note=2)


def test_an_annotation_may_name_a_class_that_is_defined_further_down(load, workflows):
    flows = load("""
        from dataclasses import dataclass
        from decimal import Decimal
        from orchestrator import *

        @dataclass
        class Box:
            item: Item

        packed = Signal("packed", Box)

        @task
        def unpack(result: Box) -> None: ...

        @task(undo=unpack)
        def pack(item: Item) -> Box:
            return Box(item)

        @task(contract=True)
        def price(amount: Decimal, item: Item) -> Item: ...

        @price.implement
        def priced(amount: Decimal, item: Item) -> Item:
            return Item(amount + item.price)

        @graph
        def packing(start: Start, item: Item) -> Node[Item]:
            box = start.then(pack(item))
            return box.then(price(box.out.item.price, box.out.item))

        def make() -> Item:
            return Item(Decimal("1.5"))

        @script
        def flow() -> Steps[list[Item]]:
            items = []

            def heard(box: Box) -> Unknown:
                items.append(box.item)

            current_script().on(packed, heard)
            yield until(lambda: items)
            return [*items, (yield from packing((yield from side_effect(make))))]

        @dataclass
        class Item:
            price: Decimal
    """)
    workflows.load(flows)
    for expected in (3, 9):
        run = workflows.start(flows.flow())
        run.signal(flows.packed, flows.Box(flows.Item(7)))
        assert run.result() == [flows.Item(7), flows.Item(expected)]
        workflows.stub(flows.price, lambda amount, item: flows.Item(9))
