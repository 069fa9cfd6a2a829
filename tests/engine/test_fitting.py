from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, RootModel, model_validator

from orchestrator import DefinitionError, Node, Signal, Start, Status, Steps, each, graph, script, task
from orchestrator.authoring.payloads.codec import codec_of
from orchestrator.authoring.payloads.fitting import cannot_fit
from orchestrator.model.errors import Invalid
from tests.scripts.steps import deploy


class Receipt(BaseModel):
    id: str
    cents: int


class Narrow(BaseModel):
    id: str
    note: str = ""


class Ticket(BaseModel):
    seat: str


class Aliased(BaseModel):
    seat: str = Field(alias="id")


class FromText(BaseModel):
    id: str

    @model_validator(mode="before")
    @classmethod
    def wrap(cls, value):
        return {"id": value} if isinstance(value, str) else value


@dataclass
class Plain:
    id: str


class Pair(NamedTuple):
    id: str
    cents: int


class Colour(Enum):
    RED = "red"


RECEIPT = Receipt(id="r", cents=1)
SAMPLES = [
    (None, [None]),
    (bool, [True]),
    (int, [1]),
    (float, [1.0]),
    (str, ["1", "red", str(uuid4()), "2030-01-01T00:00:00"]),
    (bytes, [b"abc"]),
    (Decimal, [Decimal(1)]),
    (datetime, [datetime(2030, 1, 1)]),
    (UUID, [uuid4()]),
    (Colour, [Colour.RED]),
    (Literal["red", 1], ["red", 1]),
    (int | None, [1, None]),
    (Any, [None, 1, "a", [], {}]),
    (list[int], [[1]]),
    (list[str], [["1"]]),
    (tuple[str, int], [("1", 1)]),
    (set[int], [{1}]),
    (dict, [{"id": "r", "cents": 1, "seat": "1"}]),
    (dict[str, Any], [{"id": "r"}]),
    (Receipt, [RECEIPT]),
    (Receipt | Ticket, [RECEIPT, Ticket(seat="1")]),
    (list[Receipt], [[RECEIPT]]),
    (Narrow, [Narrow(id="r")]),
    (Ticket, [Ticket(seat="1")]),
    (Aliased, [Aliased(id="1")]),
    (FromText, [FromText(id="1")]),
    (Plain, [Plain("r")]),
    (Pair, [Pair("r", 1)]),
    (RootModel[int], [RootModel[int](1)]),
    (Annotated[str, BeforeValidator(str)], ["a"]),
    (Annotated[int, Field(gt=0)], [1]),
]


def test_no_pair_of_types_is_refused_if_a_value_can_cross_between_them():
    refused = [
        (source, target, values) for source, values in SAMPLES for target, _ in SAMPLES if cannot_fit(source, target)
    ]
    assert len(refused) > 300
    for source, target, values in refused:
        for value in values:
            with pytest.raises(Invalid):
                codec_of(target).load(codec_of(source).dump(value, "value"), f"{source} as {target}")


@task
def charge(amount: int) -> Receipt:
    return RECEIPT


@task
def refund(charge_id: str) -> None: ...


@task
def unbook(result: Ticket) -> None: ...


@task
def refund_all(ids: list[str]) -> None: ...


@task(undo=unbook)
def book() -> Receipt:
    return RECEIPT


@task(undo=refund)
def bill(charge_id: int) -> None: ...


WRONG = [
    (lambda: charge(1).undo(refund), "'charge_id' of refund takes str, but would be given Receipt"),
    (lambda: charge(1).undo(lambda r: refund(r.cents)), "takes str, but would be given int"),
    (lambda: charge(1).undo(lambda r: refund_all([r.id, r])), "'ids' of refund_all takes str"),
    (lambda: each([1], lambda n: charge(n).undo(refund)), "would be given Receipt"),
    (book, "'result' of unbook takes Ticket, but would be given Receipt"),
    (lambda: bill(1), "'charge_id' of refund takes str, but would be given int"),
]


@pytest.mark.parametrize(("make", "why"), WRONG)
def test_an_undo_that_cannot_take_its_steps_result_is_refused_before_anything_runs(workflows, make, why):
    @graph
    def built(start: Start) -> None:
        start.then(make())

    @script
    def yielded() -> Steps[None]:
        yield make()

    with pytest.raises(DefinitionError, match=rf"test_fitting.py, line \d+: .*{why}"):
        workflows.start(built())
    assert why in workflows.start(yielded()).row().blocked
    assert workflows.steps == []


def test_a_result_that_a_later_step_cannot_take_is_refused_when_the_graph_is_built(workflows):
    @graph
    def flow(start: Start) -> Node[None]:
        paid = start.then(each([1], charge))
        return paid.then(each(paid.out, refund))

    with pytest.raises(DefinitionError, match="takes str, but would be given Receipt"):
        workflows.start(flow())


@pytest.mark.parametrize(
    ("last", "why"),
    [
        (lambda start: start.then(charge(1)), "returns a node that gives Receipt"),
        (lambda start: start.then(each([1], charge)).stage("paid"), "returns a node that gives list"),
        (lambda start: None, "returns no node"),
    ],
)
def test_a_graph_whose_result_cannot_be_of_its_annotated_type_is_refused(workflows, last, why):
    @graph
    def flow(start: Start) -> Node[int]:
        return last(start)

    with pytest.raises(DefinitionError, match=f"annotated to give int, but {why}"):
        workflows.start(flow())
    assert workflows.steps == []


def test_a_graph_may_give_a_result_that_can_be_read_as_its_annotated_type(workflows):
    @graph
    def flow(start: Start) -> Node[dict[str, Any]]:
        return start.then(charge(1))

    assert workflows.start(flow()).result()["cents"] == 1


def test_a_field_that_its_model_stores_as_another_type_is_not_refused(workflows):
    class Numbered(BaseModel):
        id: Annotated[int, PlainSerializer(str)]

    @task
    def number() -> Numbered:
        return Numbered(id=7)

    @graph
    def flow(start: Start) -> Node[None]:
        return start.then(refund(start.then(number()).out.id))

    assert workflows.start(flow()).status is Status.COMPLETED


def test_an_undo_that_is_given_for_one_call_replaces_a_declared_one_that_does_not_fit(workflows):
    @graph
    def flow(start: Start) -> Node[Receipt]:
        return start.then(book().undo(lambda receipt: refund(receipt.id)))

    assert workflows.result(flow()) == RECEIPT


def test_a_script_that_has_already_stored_the_step_is_not_blocked_by_its_undo(workflows):
    go = Signal("go")

    def release(undo):
        @script(name="flow")
        def flow() -> Steps[None]:
            yield charge(1).undo(undo)
            yield go.wait()

        return flow

    run = workflows.start(release(lambda receipt: refund(receipt.id))())
    deploy(workflows, release(refund))
    run.signal(go)
    assert run.status is Status.COMPLETED
