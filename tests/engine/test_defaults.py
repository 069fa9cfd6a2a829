"""A default that a payload leaves open gets one value for the whole run."""

import types
from dataclasses import dataclass, field
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from orchestrator import (
    Fail,
    Node,
    Orchestrator,
    Retry,
    Signal,
    Start,
    Status,
    Steps,
    Update,
    any_of,
    current_script,
    each,
    graph,
    hours,
    minutes,
    script,
    seconds,
    task,
    until,
)
from orchestrator.testing import Sandbox, check_history
from tests.scripts.steps import deploy
from tests.support.waiting import eventually


class Order(BaseModel):
    item: str
    ref: UUID = Field(default_factory=uuid4)
    sizes: list[int] = [1, 2]
    label: bytes = b""


class Label(BaseModel):
    text: bytes


TEA = {"item": "tea"}
go, placed, amend = Signal("go"), Signal("placed", Order), Update("amend", Order, UUID)
untyped = Signal("placed", dict)  # What a client without the code sends.
seen = []


@pytest.fixture(autouse=True)
def _nothing_seen():
    seen.clear()


@task
def see(order: Order) -> None:
    seen.append(order.ref)


@task
def see_ref(ref: UUID) -> None:
    seen.append(ref)


@task(undo=see, retry=Retry(attempts=2))
def see_at_second_try(order: Order) -> None:
    seen.append(order.ref)
    if len(seen) == 1:
        raise ConnectionError


@task
def fetch() -> Order:
    raise Fail("The shop is closed.")


@task
def double(size: int) -> int:
    return 2 * size


@task
def read(label: Label) -> str:
    return label.text.decode()


@graph
def child(start: Start, order: Order) -> None:
    start.then(see(order))


@graph
def gated(start: Start) -> Node[Order]:
    gate = start.then(placed.wait())
    gate.then(see(gate.out))
    gate.then(see_ref(gate.out.ref))
    gate.then(child(gate.out))
    gate.then(go.wait())
    return gate


@graph
def given(start: Start, order: Order) -> None:
    start.then(see(order)).then(go.wait())


@script
def scripted(order: Order) -> Steps[None]:
    yield see(order)
    yield go.wait()
    yield see(order)


def one_value(times):
    return len(seen) == times and len(set(seen)) == 1


@pytest.mark.parametrize("early", [False, True])
def test_every_reader_of_a_gate_and_a_reset_at_it_get_one_value(database_url, early):
    with Sandbox(database_url=database_url) as workflows:
        if early:
            workflows.run("gated").signal("placed", TEA, keep=True)
        run = workflows.start(gated(), id="gated")
        if not early:
            run.signal(untyped, TEA)
        run.reset("placed")
        run.signal(go)
        assert one_value(6)
        assert (run.result().ref, run.result().model_fields_set) == (seen[0], {"item"})


def test_a_result_that_only_the_caller_reads_is_fixed(workflows):
    @graph
    def flow(start: Start) -> Node[Order]:
        return start.then(placed.wait()).stage("placed")

    run = workflows.start(flow())
    run.signal(untyped, TEA)
    assert run.result() == run.result()


def test_a_plain_default_and_bytes_given_as_text_reach_the_readers_of_a_field(workflows):
    @graph
    def flow(start: Start) -> Node[str]:
        won = any_of(start.then(placed.wait()), start.then(Signal("again", Order).wait()))
        return won.then(each(won.out.sizes, double)).then(read({"text": won.out.label}))

    run = workflows.start(flow())
    run.signal(untyped, {**TEA, "label": "abcd"})
    assert run.result() == "abcd"
    assert [call.args for call in workflows.calls() if call.name == "double"] == [{"size": 1}, {"size": 2}]


def test_a_race_is_decided_when_the_signal_comes_and_a_cancel_needs_no_worker(database_url):
    @graph
    def flow(start: Start) -> None:
        gate = start.then(placed.wait())
        any_of(gate, start.then(hours(1)))
        gate.then(see(gate.out))

    with Orchestrator(flow, database_url=database_url) as engine:
        run = engine.start(flow())
        run.signal(untyped, TEA)
        assert [run.node(name).state for name in ("any_of", "sleep", "see")] == ["succeeded", "canceled", "pending"]
        assert "to read what a client gave it, but no worker" in run.describe().waiting_for
        run.cancel()
        assert run.status is Status.CANCELED


def test_an_undo_gets_the_value_of_a_gate_that_nothing_else_has_read(workflows):
    @graph
    def flow(start: Start) -> None:
        start.then(placed.wait().undo(lambda order: see_ref(order.ref))).then(fetch())

    run = workflows.start(flow())
    run.signal(untyped, TEA)
    assert (run.status, len(seen)) == (Status.FAILED, 1)


def test_a_result_that_an_operator_gives_has_one_value(workflows):
    @graph
    def flow(start: Start) -> None:
        order = start.then(fetch())
        order.then(see(order.out)).then(see_ref(order.out.ref))

    @script
    def yielding() -> Steps[None]:
        order = yield from fetch()
        yield see(order)
        yield see_ref(order.ref)

    workflows.replay_every_yield()
    for call in (flow(), yielding()):
        seen.clear()
        assert workflows.start(call).skip("fetch", TEA).status is Status.COMPLETED
        assert one_value(2)


def test_waits_signal_handlers_and_updates_of_a_script_keep_their_values_in_replay(workflows):
    @script
    def flow() -> Steps[None]:
        orders = [(yield from placed.wait())]
        current_script().on(amend, lambda order: orders.append(order) or order.ref)
        yield until(lambda: len(orders) == 2)
        for order in orders * 2:
            yield see(order)

    workflows.replay_every_yield()
    run = workflows.start(flow())
    run.signal(untyped, TEA)
    reply = run.update(Update("amend", dict, UUID), TEA)
    assert run.status is Status.COMPLETED
    assert seen == [seen[0], reply] * 2
    assert seen[0] != reply
    check_history(flow, run)


class Before(BaseModel):
    item: str


def looking_at(model):
    @task(name="look")
    def look(order: model) -> None:
        seen.extend([order.ref] if hasattr(order, "ref") else [])

    return look


@dataclass
class PlainOrder:
    item: str
    ref: UUID = field(default_factory=uuid4)


@pytest.mark.parametrize("later", [Order, PlainOrder])
def test_a_field_that_a_deploy_adds_gets_one_value_in_a_stored_script(workflows, later):
    def release(model, after):
        look = looking_at(model)

        @script(name="flow")
        def flow(first: model) -> Steps[None]:
            second = yield from Signal("placed", model).wait()
            yield [look(first), look(second)]
            yield go.wait()
            yield from after(first, second)

        return flow

    run = workflows.start(release(Before, None)(Before(item="tea")))
    run.signal(untyped, TEA)
    del workflows.registry.tasks["look"]
    deploy(workflows, release(later, _see_twice))
    workflows.replay_every_yield()
    run.signal(go)
    assert run.status is Status.COMPLETED
    assert (len(seen), seen[:2]) == (4, seen[2:])


def test_a_field_that_a_deploy_adds_to_a_graphs_input_gets_one_value(workflows):
    look = looking_at(Before)

    @graph
    def flow(start: Start, order: Before) -> None:
        start.then(go.wait()).then(look(order)).then(look(order))

    run = workflows.start(flow(Before(item="tea")))
    workflows.registry.tasks["look"] = looking_at(Order)
    run.signal(go)
    assert one_value(2)


def test_a_real_worker_fixes_a_gates_value_for_all_its_readers(database_url):
    with Orchestrator(gated, see, see_ref, child, database_url=database_url) as engine, engine.running():
        run = engine.start(gated())
        run.signal(untyped, TEA)
        run.signal(go)
        assert [run.result(seconds(30)).ref] * 3 == seen


def _see_twice(*orders):
    for order in orders * 2:
        yield see_ref(order.ref)


def test_a_task_keeps_its_value_through_a_retry_a_reset_and_its_undo(database_url):
    tasks = [
        {"id": "a", "action": "see_at_second_try", "input": {"order": TEA}},
        {"id": "wait", "signal": "go", "dependsOn": ["a"]},
    ]
    with Sandbox(see_at_second_try, database_url=database_url) as workflows:
        run = workflows.start_graph({"tasks": tasks})
        workflows.advance(minutes(1))
        run.reset("a", repeat_standing=True)
        run.cancel()
        assert one_value(4)


def test_readers_of_a_json_graphs_gate_share_a_value_and_equal_items_do_not():
    order = {"order": {"$from": "placed"}}
    tasks = [
        {"id": "placed", "signal": "placed"},
        {"id": "a", "action": "see", "input": order},
        {"id": "b", "action": "see", "input": order},
        {
            "id": "c",
            "action": "see",
            "input": {"order": {"$from": "$item"}},
            "each": [TEA, TEA],
            "dependsOn": ["a", "b"],
        },
    ]
    with Sandbox(see) as workflows:
        workflows.start_graph({"tasks": tasks}).signal("placed", TEA)
    assert (len(seen), seen[0], len(set(seen))) == (4, seen[1], 3)


@pytest.mark.parametrize(("flow", "times"), [(given, 2), (scripted, 3)])
def test_the_input_from_a_client_without_the_code_survives_a_reset_at_the_start(database_url, flow, times):
    with (
        Orchestrator(flow, see, database_url=database_url) as engine,
        engine.running(),
        Orchestrator(types.ModuleType("no_code"), database_url=database_url) as client,
    ):
        eventually(lambda: flow.name in client.catalog.definitions())
        run = client.start_by_name(flow.name, TEA)
        eventually(lambda: seen)
        run.reset("start")
        run.signal(go)
        run.result(seconds(30))
    assert one_value(times)
