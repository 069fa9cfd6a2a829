"""`when()` compares the value that a client meant, however its JSON spells it.

The signals are declared inside the graphs, so that the sender cannot read their payloads before it stores them.
"""

from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

from orchestrator import Signal, Start, Status, all_of, any_of, days, graph, task
from tests.engine.steps import go, step


class Verdict(BaseModel):
    ok: bool
    note: str = ""


class Aliased(BaseModel):
    is_ok: bool = Field(alias="isOk")


class Bare(BaseModel):
    ok: bool


@dataclass
class Vote:
    ok: bool
    weight: int = 1


ID = UUID(int=0xABCDEF)
SPELLINGS = {
    "a default is left out": (Verdict, Verdict(ok=True), {"ok": True}, {"ok": False}),
    "a dataclass's default is left out": (Vote, Vote(True), {"ok": True}, {"ok": True, "weight": 2}),
    "a field is ignored": (Bare, Bare(ok=True), {"ok": True, "sender": "hook"}, {"ok": False, "sender": "hook"}),
    "a field goes by its name": (Aliased, Aliased(isOk=True), {"is_ok": True}, {"is_ok": False}),
    "a UUID is in capitals": (UUID, ID, str(ID).upper(), str(UUID(int=1))),
    "a duration is a number": (timedelta, timedelta(minutes=1), 60, 61),
    "a set repeats an item": (set[int], {1, 2}, [2, 1, 1], [1]),
}
YES = Verdict(ok=True)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_signal_sent_by_name_takes_the_branch_of_its_value(engine, calls, spelling):
    kind, wanted, equal, other = SPELLINGS[spelling]

    @graph
    def order(start: Start) -> None:
        start.then(Signal("answer", kind).wait()).when(wanted).then(step("ship"))

    for payload, ran in ((other, []), (equal, ["ship"])):
        run = engine.start(order())
        run.signal("answer", payload)
        assert (run.status, calls) == (Status.COMPLETED, ran)


BEHIND = {
    "a stage": lambda start, gate: gate.stage("DECIDED").when(YES),
    "any_of": lambda start, gate: any_of(gate, start.then(days(1))).when(YES.model_dump()),
    "all_of": lambda start, gate: all_of(gate, start.then(step("a"))).when((YES, "a")),
    "a plain edge to the same join": lambda start, gate: all_of(gate.when(YES), gate.then(step("a"))),
}


@pytest.mark.parametrize("shape", BEHIND)
def test_the_value_is_compared_behind_marks_and_joins_and_after_a_reset(stored, calls, shape):
    @graph
    def order(start: Start) -> None:
        BEHIND[shape](start, start.then(Signal("verdict", Verdict).wait())).then(step("ship").named("ship"))

    run = stored.start(order())
    run.signal("verdict", {"ok": True})
    assert (run.status, calls.count("ship")) == (Status.COMPLETED, 1)
    run.reset("start")
    assert (stored.run(run.workflow_id).status, calls.count("ship")) == (Status.COMPLETED, 2)


@task
def judge() -> Verdict:
    raise AssertionError("It is skipped.")


def test_a_result_that_an_operator_gives_takes_the_branch_of_its_value(engine, calls):
    @graph
    def order(start: Start) -> None:
        start.then(go.wait()).then(judge()).when(YES).then(step("ship"))

    run = engine.start(order())
    run.skip("judge", {"ok": True})
    run.signal(go)
    assert (run.status, calls) == (Status.COMPLETED, ["ship"])
