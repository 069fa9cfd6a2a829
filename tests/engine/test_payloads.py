"""Values come back equal, or fail their one task with the reason. Limits hold just under and far over."""

import math
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from orchestrator import Node, Orchestrator, Start, TooLarge, days, each, graph, sleep, task
from orchestrator.model import bounds
from tests.engine.steps import broken, do, double, ending, go, nodes, step

MIB = 1024 * 1024

pytestmark = pytest.mark.usefixtures("memory_cap")


class Colour(Enum):
    RED = 1


@dataclass
class Line:
    price: Decimal
    at: datetime


class Login(BaseModel):
    password: SecretStr


def passing(annotation, value, name="flow"):
    """A workflow in which a value is a result, part of another's arguments, and the run's result."""

    def make():
        return value

    def echo(boxed):
        return boxed[0]

    def flow(start):
        return start.then(echo([start.then(make()).out]))

    make.__annotations__ = {"return": annotation}
    echo.__annotations__ = {"boxed": list[annotation], "return": annotation}
    flow.__annotations__ = {"return": Node[annotation]}
    make, echo = task(make, name=f"make {name}"), task(echo, name=f"echo {name}")
    return graph(flow, name=name)()


def nested(depth):
    return [] if depth == 1 else [nested(depth - 1)]


EQUAL = [
    (int, -(10**400)),
    (Any, {"big": 2**64 + 1, "small": 5e-324, "whole": 1.0, "order": {"b": 1, "a": 2}}),
    (Decimal, Decimal("1234567890.123456789012345678901234567890")),
    (datetime, datetime(2027, 11, 7, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York"))),
    (datetime, datetime(2027, 1, 2, 3, 4, 5, 678901, tzinfo=ZoneInfo("Asia/Kathmandu"))),
    (
        tuple[date, timedelta, uuid.UUID, Colour],
        (date.max, timedelta(days=-1, microseconds=1), uuid.uuid4(), Colour.RED),
    ),
    (bytes, bytes(range(256))),
    (str, 'nul \0 quote " slash \\u0000 \U0001f9fe \u2028 \uffff %s :name'),
    (dict[int, set[str]], {1: {"a", "b"}}),
    (Line, Line(Decimal("0.10"), datetime(2027, 1, 1, tzinfo=UTC))),
    (str, "x" * (4 * MIB - 4)),
    (Any, nested(99)),
]


def test_values_come_back_equal_on_both_databases(stored):
    for index, (annotation, value) in enumerate(EQUAL):
        back = stored.start(passing(annotation, value, f"flow{index}")).result()
        if isinstance(value, datetime):  # in a repeated hour, only instants compare
            back, value = back.astimezone(UTC), value.astimezone(UTC)
        assert back == value and type(back) is type(value), index


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(json_values)
def test_any_json_value_comes_back_equal(value):
    with Orchestrator(do, eager=True) as engine:
        assert engine.start(passing(Any, value)).result() == value


def very_deep():
    value = []
    for _ in range(100_000):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("annotation", "make", "reason"),
    [
        (float, lambda: math.nan, "once stored as JSON"),
        (Any, lambda: [math.inf], "would not come back equal"),
        (Any, lambda: Decimal(1), "Annotate it"),
        (Any, object, "cannot be stored as JSON"),
        (str, lambda: "\ud800", "result of make"),
        (Login, lambda: Login(password="hunter2"), "secret"),
        (int, lambda: "many", "valid integer"),
        (str, lambda: "x" * 256 * MIB, "limit is 256 MiB"),
        (Any, lambda: nested(101), "100 levels"),
        (Any, very_deep, "100 levels"),
    ],
)
def test_a_result_that_cannot_be_stored_fails_its_task_once_with_the_reason(engine, annotation, make, reason):
    run = engine.start(passing(annotation, make()))
    assert reason in ending(run).failure.message
    assert nodes(run)["make flow"].info.attempt == 1


def test_an_error_with_any_text_is_stored(stored):
    @graph
    def flow(start: Start) -> None:
        start.then(step("a"))

    broken["a"] = ValueError("nul \0 surrogate \ud800 " + "x" * MIB)
    message = ending(stored.start(flow())).failure.message
    assert message.startswith(r"nul \x00 surrogate \ud800") and len(message) < 20_000


def test_a_maps_results_count_one_by_one(engine):
    @task
    def pad(size: int) -> str:
        return "x" * size

    @graph
    def flow(start: Start) -> Node[list[str]]:
        return start.then(each([3 * MIB] * 3, pad))

    assert sum(map(len, engine.start(flow()).result())) == 9 * MIB


def test_the_longest_names_in_any_script_and_a_very_long_timer_are_stored(stored):
    name = "\U00020000" * 255

    @graph(name=name)
    def flow(start: Start) -> None:
        start.then(sleep(days(365 * 1000)).named(name))

    run = stored.start(flow(), id=name, idempotency_key=name, tags={name: name})
    run.signal(name, idempotency_key=name)
    assert (run.row().workflow, run.result()) == (name, None)


@graph
def wide(start: Start, size: int) -> None:
    start.then(go.wait()).then(each(range(size), double))


def test_a_graph_is_stored_up_to_the_node_limit_and_refused_soon_after_it(engine):
    assert engine.start(wide(bounds.MAX_NODES - 3)).row().info.size == bounds.MAX_NODES
    with pytest.raises(TooLarge, match="200,000 nodes"):
        engine.start(wide(10**12))


def test_a_map_that_would_pass_the_node_limit_fails_before_it_makes_any(engine):
    @task
    def zeros() -> list[int]:
        return [0] * 1_000_000

    @graph
    def flow(start: Start) -> None:
        start.then(each(start.then(zeros()).out, double))

    run = engine.start(flow())
    assert ("200,000 nodes" in ending(run).failure.message, len(nodes(run))) == (True, 2)


def test_bytes_in_a_dataclass_are_stored_alike_alone_and_in_a_list(engine):
    @dataclass
    class Blob:
        data: bytes

    assert engine.start(passing(Blob, Blob(b"abcd"))).result() == Blob(b"abcd")
