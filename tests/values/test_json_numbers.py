"""A number in JSON reaches a Decimal with the digits that were written, by every route."""

import json
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field

from orchestrator import Invalid, Node, Orchestrator, Signal, Start, Steps, graph, script, seconds, task
from orchestrator.authoring.payloads.codec import codec_of, dump_given
from orchestrator.authoring.payloads.numbers import parse_float
from orchestrator_web import create_app
from tests.cli.conftest import Cli


class Bill(BaseModel):
    weight: float
    amounts: list[Decimal]
    extra: Any
    note: str


# The first two amounts are the same float, and so are the weight and the two after them.
AMOUNTS = ["12345678901234567.89", "12345678901234567.88", "19.90", "19.9", "0.00", "-0.10", "1E+3"]
BILL = f'{{"weight": 19.900, "amounts": [{", ".join(AMOUNTS)}], "extra": 2.50, "note": "$o:number:1.0"}}'
ARRIVED = f"19.9 {' '.join(AMOUNTS)} 2.5 $o:number:1.0"
billed = Signal("billed", Bill)


@task
def spell(bill: Bill) -> str:
    assert type(bill.weight) is type(bill.extra) is float
    return f"{bill.weight} {' '.join(map(str, bill.amounts))} {bill.extra} {bill.note}"


@task
def spell_amount(amount: Decimal) -> str:
    return str(amount)


@script
def from_input(bill: Bill) -> Steps[str]:
    return (yield from spell(bill))


@graph
def from_signal(start: Start) -> Node[str]:
    gate = start.then(billed.wait())
    return gate.then(spell(gate.out))


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('numbers') / 'numbers.db'}"
    with Orchestrator(__name__, database_url=url) as engine, engine.running():
        yield engine


@pytest.fixture(params=["with the code", "without the code"])
def post(request, worker):
    modules = __name__ if request.param == "with the code" else json
    with Orchestrator(modules, database_url=worker.settings.database_url) as engine:
        http = create_app(engine).test_client()

        def posted(path, body):
            answer = http.post(path, data=body)
            assert answer.status_code < 300, answer.text
            return worker.run(answer.json["workflowId"])

        yield posted


def test_an_input_over_http_keeps_its_digits(post):
    run = post("/trigger-workflow", f'{{"workflowType": "from_input", "input": {BILL}, "tags": {{"size": 1.50}}}}')
    assert run.result(seconds(30)) == ARRIVED
    assert run.describe().tags == {"size": 1.5}


@pytest.mark.parametrize("verb", ["signal", "skip"])
def test_a_signal_or_an_operators_result_keeps_its_digits(post, worker, verb):
    run = worker.start(from_signal())
    if verb == "signal":
        post(f"/workflows/{run.workflow_id}/signals/billed", BILL)
    else:
        post(f"/skip?workflowId={run.workflow_id}&node=billed", f'{{"result": {BILL}}}')
    assert run.result(seconds(30)) == ARRIVED


def test_an_input_on_the_command_line_keeps_its_digits(worker):
    cli = Cli(worker.settings.database_url)
    assert cli.json("start", "from_input", BILL, "--wait-timeout", "30s")["result"] == ARRIVED


def test_a_json_graph_keeps_the_digits_of_inputs_and_items_and_still_compares_numbers(post):
    run = post(
        "/workflows",
        f"""{{"tasks": [
            {{"id": "whole", "action": "spell", "input": {{"bill": {BILL}}}, "retry": {{"factor": 1.50}}}},
            {{"id": "items", "action": "spell_amount", "each": [{", ".join(AMOUNTS)}],
              "input": {{"amount": {{"$from": "$item"}}}}}},
            {{"id": "gate", "signal": "size"}},
            {{"id": "branch", "action": "spell_amount", "input": {{"amount": {{"$from": "gate"}}}},
              "dependsOn": [{{"id": "gate", "when": 1.5}}]}}
        ]}}""",
    )
    post(f"/workflows/{run.workflow_id}/signals/size", "1.50")
    assert run.result(seconds(30)) == {"whole": ARRIVED, "items": AMOUNTS, "branch": "1.50"}


def given(text):
    return dump_given(json.loads(text, parse_float=parse_float), "value")


def test_a_decimals_rules_apply_to_the_digits_that_were_written():
    cents = codec_of(Annotated[Decimal, Field(decimal_places=2, strict=True)])
    assert str(cents.load(given("19.90"), "value")) == "19.90"
    with pytest.raises(Invalid, match="2 decimal places"):
        cents.load(given("19.9000000000000000001"), "value")


def test_a_number_is_still_no_text():
    with pytest.raises(Invalid, match="string"):
        codec_of(tuple[Decimal, str]).load(given("[1.10, 1.10]"), "value")
