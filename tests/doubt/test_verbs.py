"""Undo, dismiss and the consent to repeat a step, through each interface."""

import pytest

from orchestrator import Conflict, Invalid, RunFailed
from tests.doubt import flows
from tests.doubt.conftest import PATIENCE


def test_an_undo_closes_the_doubt_that_a_failure_names(engine):
    run = engine.start(flows.pay("lost"))
    with pytest.raises(RunFailed, match="In doubt: charge") as failed:
        run.result()
    assert (failed.value.in_doubt, failed.value.standing) == (["charge"], [])

    assert run.undo(reason="the bank has it").result() is None

    assert flows.refunds == ["lost"]
    assert run.history().items[-1].detail == "undo: the bank has it"
    with pytest.raises(Conflict, match="in doubt"):
        run.undo()
    assert run.dismiss() == 0


def test_a_workflow_id_reaches_its_only_run_in_doubt_and_names_several(engine):
    first, second = (engine.start(flows.pay(order), id="w") for order in ("lost-1", "lost-2"))
    engine.start(flows.pay_and_wait("fine"), id="w")
    with pytest.raises(Conflict, match=f"{first.run_id}, {second.run_id}"):
        engine.run("w").dismiss()
    assert engine.run("w", second.run_id).dismiss("charge") == 1
    engine.run("w").undo().result()
    assert flows.refunds == ["lost-1"]


@pytest.mark.parametrize(("verb", "refunds"), [("undo", ["lost-1", "lost-2"]), ("dismiss", [])])
def test_a_bulk_verb_reaches_runs_that_are_not_the_latest(engine, verb, refunds):
    for order in ("lost-1", "lost-2", "fine"):
        engine.start(flows.pay(order), id="w")
    report = engine.bulk(verb, workflow_type="pay")
    assert (report.changed, report.unchanged, report.failures) == (2, 1, [])
    assert (sorted(flows.refunds), engine.count(in_doubt=True)) == (refunds, 0)


def test_a_reset_repeats_a_step_that_stands_only_with_consent(engine):
    run = engine.start(flows.pay("a"))
    assert run.reset("charge", dry_run=True).standing == ["charge"]
    with pytest.raises(Conflict, match="'charge'"):
        run.reset("charge")
    assert "'charge'" in engine.bulk("reset", workflow_type="pay", node="charge").failures[0].error
    with pytest.raises(Invalid, match="Only a reset"):
        engine.bulk("retry", workflow_type="pay", repeat_standing=True)
    assert flows.charges == ["a"]

    run.reset("charge", repeat_standing=True)
    assert engine.bulk("reset", workflow_type="pay", node="charge", repeat_standing=True).changed == 1
    assert flows.charges == ["a"] * 3


def test_http_undoes_with_a_result_that_the_operator_found(engine, http):
    engine.start(flows.pay_by_receipt("lost"), id="w")
    assert http.get("/workflows/w/result").json["inDoubt"] == ["charge"]
    assert [run["inDoubt"] for run in http.get("/workflows?inDoubt=true").json] == [["charge"]]
    refused = http.post("/undo?workflowId=w")
    assert (refused.status_code, "needs that step's result" in refused.json["detail"]) == (400, True)

    undoing = http.post("/undo?workflowId=w", json={"result": "found"})

    assert undoing.status_code == 202
    assert http.get(f"/workflows/{undoing.json['workflowId']}/result").json["status"] == "COMPLETED"
    assert (flows.refunds, http.get("/counts?inDoubt=true").json["total"]) == (["found"], 0)
    assert http.post("/undo?workflowId=w").status_code == 409


def test_http_dismisses_one_run_or_many(engine, http):
    for id in "abc":
        engine.start(flows.pay("lost"), id=id)
    assert http.post("/dismiss?workflowId=a&node=charge").json == {"workflowId": "a", "dismissed": 1}
    assert http.post("/bulk/dismiss", json={"inDoubt": True, "confirm": True}).json["changed"] == 2
    assert (engine.count(in_doubt=True), flows.refunds) == (0, [])


def test_http_asks_for_consent_to_repeat(engine, http):
    engine.start(flows.pay("a"), id="w")
    at = {"workflowId": "w", "node": "charge"}
    assert http.post("/reset", json=at).status_code == 409
    assert http.post("/reset", json={**at, "repeatStanding": True}).json["standing"] == ["charge"]
    assert http.post("/bulk/reset", json={**at, "repeatStanding": True, "confirm": True}).json["changed"] == 1
    assert flows.charges == ["a"] * 3


def test_the_command_line_shows_doubt_and_resolves_it(engine, cli, database_url):
    for id in "abc":
        engine.start(flows.pay_by_receipt("lost"), id=id)
    engine.start(flows.pay("fine"), id="d")
    assert "In doubt: charge" in cli("result", "a", exits=1).stderr
    assert cli.json("result", "a", exits=1)["inDoubt"] == ["charge"]
    assert "orchestrator undo a --run" in cli("show", "a").stderr
    assert cli("list", "--in-doubt").stdout.count("FAILED (in doubt)") == 3
    assert "Runs in doubt: 3" in cli("status").stdout
    assert "Kept 3 runs" in cli("retention", "archive", "--older-than", "0").stdout

    assert "Dismissed the doubt over 1 step of a" in cli("dismiss", "a").stdout
    assert "Nothing was changed" in cli("dismiss", "a").stdout
    cli("undo", "--in-doubt", "--result", "found", exits=2)
    undoing = cli.json("undo", "b", "--result", "found")
    with type(engine)(flows, database_url=database_url) as worker, worker.running():
        worker.run(undoing["workflowId"]).result(PATIENCE)
    assert "1 changed" in cli("dismiss", "--in-doubt", input="y\n").stdout
    assert (flows.refunds, engine.count(in_doubt=True)) == (["found"], 0)


def test_yes_alone_is_no_consent_to_repeat_a_step(engine, cli):
    for id in "abc":
        engine.start(flows.pay(id), id=id)
    reset = ("reset", "--node", "charge")
    assert "Repeats, not undone  charge" in cli(*reset, "a", "--dry-run").stdout
    assert "--repeat-standing" in cli(*reset, "a", "--yes", input="y\n", exits=4).stderr
    cli(*reset, "a", input="n\n", exits=4)
    assert "'charge'" in cli(*reset, "--id", "c", "--yes", exits=1).stdout
    assert engine.count() == 3

    assert "would repeat charge" in cli(*reset, "a", input="y\n").stderr
    assert cli.json(*reset, "b", "--repeat-standing")["standing"] == ["charge"]
    cli(*reset, "--id", "c", "--yes", "--repeat-standing")
    assert engine.count() == 6


def test_a_json_graph_can_ask_for_the_undos_of_its_child(engine):
    child = {"id": "pay", "workflow": "pay", "input": "a", "undo": {"ownUndos": True}}
    failing = {"id": "then", "action": "charge", "input": {"order": "lost"}, "dependsOn": ["pay"]}
    run = engine.start_graph({"tasks": [child, failing]})
    assert (run.status, run.describe().undone, flows.refunds) == ("FAILED", ["pay"], ["a"])

    with_a_call = {**child, "undo": {"ownUndos": True, "action": "ship"}}
    for wrong in (with_a_call, {**child, "detached": True}, {"id": "a", "action": "ship", "undo": child["undo"]}):
        with pytest.raises(Invalid, match="ownUndos"):
            engine.start_graph({"tasks": [wrong]})
