import pytest

from orchestrator import Status, seconds
from tests.cli import flows
from tests.support.waiting import eventually

PATIENCE = seconds(30)


@pytest.fixture
def at_gate(engine, id):
    run = engine.start(flows.approval(), id=id)
    eventually(lambda: run.query() == "AWAITING_APPROVAL")
    return run


@pytest.fixture
def backing_off(engine, id):
    run = engine.start(flows.shaky(), id=id)
    eventually(lambda: run.node("stumble").state == "backoff")
    return run


def test_cancel_records_its_reason_and_says_when_it_changes_nothing(cli, at_gate, id):
    assert cli.json("cancel", id, "--reason", "wrong customer")["changed"]
    assert at_gate.wait(PATIENCE).status is Status.CANCELED
    assert "cancel: wrong customer" in cli("history", id).stdout
    assert "Nothing was changed" in cli("cancel", id).stdout


def test_terminate_needs_an_open_run(cli, at_gate, id):
    cli("terminate", id)
    assert at_gate.status is Status.TERMINATED
    cli("terminate", id, exits=3)


def test_a_paused_run_goes_on_when_resumed(cli, at_gate, id):
    assert [cli.json("pause", id)["changed"] for _ in range(2)] == [True, False]
    cli("signal", id, "approved", "Alan")
    assert "RUNNING (paused)" in cli("list", "--id", id).stdout
    cli("resume", id)
    assert at_gate.result(PATIENCE) == "Hello, Alan"


def test_retry_cuts_a_backoff_short(cli, backing_off, id):
    assert "The first attempt always fails." in cli("show", id).stdout
    assert cli.json("retry", id, "--node", "stumble")["runId"] == backing_off.run_id
    assert backing_off.result(PATIENCE) == "steady"
    cli("retry", id, exits=4)


@pytest.mark.parametrize(("given", "result"), [("by hand", "by hand"), ("null", None)])
def test_skip_can_give_a_result(cli, backing_off, id, given, result):
    assert "Did you mean 'stumble'?" in cli("skip", id, "--node", "stumbel", exits=3).stderr
    cli("skip", id, "--node", "stumble", "--result", given)
    assert cli.json("result", id)["result"] == result


def test_skip_without_a_result_skips(cli, backing_off, id):
    cli("skip", id, "--node", "stumble")
    assert backing_off.node("stumble").state == "skipped"


def test_a_dry_reset_changes_nothing_and_a_real_one_makes_a_run(cli, at_gate, id):
    at_gate.signal(flows.approved, "Tony")
    at_gate.result(PATIENCE)
    last = cli.json("show", id)["activities"][-1]

    assert "Nothing was changed" in cli("reset", id, "--node", last["node"], "--dry-run").stdout
    assert cli("count", "--id", id).stdout == "1\n"

    report = cli.json("reset", id, "--event-id", last["resetEventId"])
    assert (report["fromRunId"], report["signals"]) == (at_gate.run_id, ["approved"])
    assert cli.json("result", id)["runId"] == report["runId"]

    assert cli.json("reset", id, "--node", last["node"], "--no-redeliver")["signals"] == []


@pytest.fixture
def crowd(idle):
    idle.start_many(flows.hello(name) for name in "abc")
    idle.start(flows.approval(), id="bystander")
    return idle


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_a_bulk_verb_counts_first_and_needs_a_yes(crowd, idle_cli, answer):
    result = idle_cli("terminate", "--query", "WorkflowType = 'hello'", input=answer, exits=1)
    assert "Terminate 3 runs?" in result.stderr
    assert crowd.count(status="running") == 4


@pytest.mark.parametrize(("verb", "status"), [("cancel", "canceled"), ("terminate", "terminated")])
def test_a_bulk_verb_changes_only_what_matches(crowd, idle_cli, verb, status):
    assert f"Would {verb} 3 runs" in idle_cli(verb, "--type", "hello", "--dry-run").stdout
    assert crowd.count(status=status) == 0
    assert "3 runs matched: 3 changed." in idle_cli(verb, "-q", "WorkflowType = 'hello'", input="y\n").stdout
    assert crowd.count(status=status) == 3
    assert crowd.run("bystander").status is Status.RUNNING


def test_a_bulk_reset_reports_the_runs_that_refuse(crowd, idle_cli):
    report = idle_cli.json("reset", "--id", "hello-a,bystander", "--node", "approved", "--yes", exits=1)
    assert (report["matched"], report["changed"]) == (2, 1)
    assert [failure["workflowId"] for failure in report["failures"]] == ["hello-a"]


def test_a_bulk_retry_mends_what_matches(cli, backing_off, id):
    assert cli.json("retry", "--query", f"WorkflowId = '{id}'", "--yes")["changed"] == 1
    assert backing_off.result(PATIENCE) == "steady"


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--query", ""],
        ["--query", " "],
        ["--type", ""],
        ["--query", "WorkflowType = 'hello'", "--id", ""],
        ["bystander", "--type", "hello"],
        ["bystander", "--dry-run"],
    ],
    ids=str,
)
def test_an_empty_or_mixed_choice_terminates_nothing(crowd, idle_cli, arguments):
    idle_cli("terminate", *arguments, "--yes", exits=2)
    assert crowd.count(status="running") == 4
