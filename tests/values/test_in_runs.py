"""Values inside runs: behind `.out`, in branches and templates, and in what a run shows."""

import enum
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field

from orchestrator import (
    Invalid,
    Node,
    Signal,
    Start,
    Status,
    Steps,
    all_of,
    current,
    current_script,
    each,
    graph,
    script,
    task,
)
from orchestrator.authoring.scripts.matching import difference
from orchestrator.model import documents
from orchestrator.model.spec import TaskSpec
from orchestrator.testing import Sandbox
from tests.engine.steps import ending, go, step
from tests.values.test_encoding import File, Login, Patch, Wary

NOON, TOKYO = datetime(2027, 1, 2, 12, tzinfo=UTC), ZoneInfo("Asia/Tokyo")
PNG = b"\x89PNG"


class Reply(BaseModel):
    user_id: int = Field(serialization_alias="userId")
    ref: UUID = Field(default_factory=uuid4)
    data: bytes = b"abcd"


class Size(enum.Enum):
    SMALL = enum.auto()


@task
def read() -> bytes:
    return b"abcd"


@task
def find() -> Reply | None:
    return Reply(user_id=3)


@task
def keep_file(file: File) -> File:
    return file


@task
def keep_bytes(data: bytes) -> bytes:
    return data


@task
def keep_any(value: Any) -> Any:
    return value


@task
def keep_patch(patch: Patch) -> Patch:
    return patch


@task
def keep_set(numbers: set[int]) -> set[int]:
    return numbers


@task
def keep_prices(prices: tuple[datetime, set[Decimal]]) -> tuple[datetime, set[Decimal]]:
    return prices


def result_of(engine, build, returns=Any):
    def flow(start):
        return build(start)

    flow.__annotations__ = {"return": Node[returns]}
    return engine.start(graph(flow, name=f"flow {uuid4()}")()).result()


def test_bytes_keep_their_value_into_and_out_of_a_model(engine):
    into = result_of(engine, lambda start: start.then(keep_file({"data": start.then(read()).out})), File)
    out_of = result_of(engine, lambda start: start.then(keep_bytes(start.then(find()).out.data)), bytes)
    assert into.data == out_of == b"abcd"


def test_a_field_is_found_under_its_alias_and_its_default_is_made_once(engine):
    def build(start):
        found = start.then(find())
        joined = all_of(found, start.then(read()))
        return start.then(keep_any([found.out, found.out.ref, joined.out[0].user_id]))

    whole, ref, user_id = result_of(engine, build)
    assert (whole, user_id) == ({"userId": 3, "ref": ref, "data": "abcd"}, 3)


def test_a_key_that_is_not_text_may_hold_a_later_result_and_name_a_part_of_one(engine):
    @task
    def keep_sizes(sizes: dict[Size, bytes]) -> dict[Size, bytes]:
        return sizes

    def build(start):
        sizes = start.then(keep_sizes({Size.SMALL: start.then(read()).out}))
        return start.then(keep_bytes(sizes.out[Size.SMALL]))

    assert result_of(engine, build, bytes) == b"abcd"


@pytest.mark.parametrize(
    ("annotation", "literal", "reason"),
    [
        (Login, Login(password="hunter2"), "secret"),
        (Patch, Wary(), "read as a Patch"),
        (Any, Decimal(1), "read as a str"),
        (int, "many", "valid integer"),
    ],
)
def test_a_literal_beside_a_later_result_is_refused_as_it_would_be_alone(engine, annotation, literal, reason):
    @task
    def take(values: list[annotation]) -> None: ...

    with pytest.raises(Invalid, match=reason):
        result_of(engine, lambda start: start.then(take([literal, start.then(keep_any(1)).out])))


@pytest.mark.parametrize(
    ("make", "value", "is_taken"),
    [
        (lambda: keep_any({"x": True}), {"x": 1}, False),
        (lambda: keep_any({"x": [1.0], "y": 2}), {"y": 2, "x": [1]}, True),
        (lambda: keep_patch(Patch(name="a")), Patch(name="a", email=None), True),
        (read, b"abcd", True),
        (lambda: keep_prices((NOON, {Decimal("1.50")})), (NOON.astimezone(TOKYO), {Decimal("1.5")}), True),
        (lambda: keep_prices((NOON, {Decimal("1.50")})), (NOON, {Decimal("1.51")}), False),
        (lambda: keep_prices((NOON, set())), (NOON.replace(tzinfo=TOKYO), set()), False),
        (lambda: keep_set({0, 8}), {8, 0}, True),  # they collide, so each set has the order that it was written in
        (lambda: keep_set({0, 8}), {0, 16}, False),
    ],
)
def test_a_branch_is_taken_only_by_an_equal_value(engine, calls, make, value, is_taken):
    def build(start):
        start.then(make()).when(value).then(step("branch"))

    result_of(engine, build)
    assert calls == ["branch"] * is_taken


@pytest.mark.parametrize(
    ("call", "recorded", "replays"),
    [
        (keep_bytes(b"abcd"), '{"data":"YWJjZA=="}', True),
        (keep_bytes(b"abce"), '{"data":"YWJjZA=="}', False),
        (keep_file(File(data=b"abcd")), '{"file":{"data":"abcd"}}', True),
        (keep_patch(Patch(name="a")), '{"patch":{"name":"a","email":null}}', True),
        (keep_any({"x": 1}), '{"value":{"x":true}}', False),
    ],
)
def test_replay_compares_values_also_with_a_history_from_the_first_release(call, recorded, replays):
    history = [TaskSpec(action=call.spec.action, args=recorded)]
    assert (difference([call.spec], history, call.declared) is None) is replays


@pytest.mark.parametrize("route", ["argument", "map"])
def test_a_field_that_a_deploy_removed_blocks_the_run(engine, route):
    def flow(start: Start) -> None:
        waited = start.then(Signal("replies", list[Reply]).wait())
        if route == "map":
            start.then(each(waited.out, lambda reply: keep_any(reply.user_id)))
        else:
            start.then(keep_any(waited.out[0].user_id))

    run = engine.start(graph(flow)())
    run.signal(Signal("replies", list[Patch]), [Patch()])  # as a sender with newer code would
    assert run.row().status is Status.RUNNING and "'userId'" in run.row().blocked.replace("0.", "")


def test_a_key_that_a_dict_lacks_fails_the_step(engine):
    @graph
    def flow(start: Start) -> None:
        start.then(keep_any(start.then(keep_any({})).out["key"]))

    assert "no 'key'" in ending(engine.start(flow())).failure.message


def test_nothing_that_a_run_shows_has_a_mark(engine):
    patched = Signal("patched", Patch)

    @graph(id="{patch}-{data}")
    def flow(start: Start, patch: Patch, data: bytes) -> Node[Patch]:
        start.then(keep_bytes(data)).when(data).then(step("branch"))
        return start.then(keep_patch(start.then(patched.wait()).out))

    run = engine.start(flow(Patch(name="a"), b"abc"))
    run.signal(patched, Patch())
    assert run.workflow_id == '{"name":"a","email":null}-YWJj'
    assert engine.run(run.workflow_id).result() == {"name": None, "email": None}
    views = [run.describe(), run.graph(), run.node("keep_patch"), run.history()]
    assert "$o:" not in "".join(map(repr, views)) and "YWJj" in repr(views[1])


def test_binary_data_can_be_published_and_reported():
    body = {"alone": PNG, "file": File(data=PNG), "text": b"abc", "own": "$o:hex:00"}

    @task
    def report() -> None:
        current().heartbeat(body)
        current().emit(body)
        current().publish("files", "new", body)

    @script
    def flow() -> Steps[None]:
        current_script().publish("body", body)
        yield from report()
        yield from go.wait()

    url = "data:;base64,iVBORw=="
    shown = {"alone": "iVBORw==", "file": {"data": url}, "text": "YWJj", "own": "$o:hex:00"}
    with Sandbox(flow, report) as engine:
        run = engine.start(flow())
        assert run.query("body") == run.node("report").progress == shown
        assert documents.dump(shown) in [event.detail for event in run.history().items]
        assert engine.published[0].body == {**shown, "alone": url, "text": "abc"}
