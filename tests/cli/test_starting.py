import json

import pytest

from tests.support.waiting import eventually

GRAPH = {
    "tasks": [
        {"id": "first", "action": "add", "input": {"a": 1, "b": 2}},
        {"id": "second", "action": "add", "input": {"a": {"$from": "first"}, "b": 4}, "dependsOn": ["first"]},
    ]
}


def test_wait_prints_the_result_alone_on_stdout(cli):
    result = cli("start", "hello", "Ada", "--wait")
    assert result.stdout == "Hello, Ada\n"
    assert "Started hello-Ada" in result.stderr


def test_several_parameters_take_an_object_from_a_file_or_stdin(cli, tmp_path):
    (tmp_path / "input.json").write_text('{"a": 2,\r\n"b": 3}', encoding="utf-8-sig")
    assert cli.json("start", "total", f"@{tmp_path / 'input.json'}", "--wait")["result"] == 5
    assert cli.json("start", "total", "-", "--wait", input='{"a": 2}')["result"] == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_graph_file_starts_however_it_was_saved(cli, tmp_path, encoding):
    (tmp_path / "graph.json").write_text(json.dumps(GRAPH, indent=2), encoding=encoding, newline="\r\n")
    assert cli.json("start", "--file", tmp_path / "graph.json", "--wait")["result"] == {"second": 7}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["helo", "Ada"], "Did you mean 'hello'?"),
        (["total", '{"a": "x"}'], "'a'"),
        (["hello", "1001"], """write '"1001"'"""),
        (["total", "{a: 1}"], "not valid JSON"),
        (["--file", "missing.json"], "No such file"),
        (["hello", "Ada", "--tag", "region"], "region=eu"),
        (["hello", "Ada", "--payload", "1"], "--signal"),
        (["hello", "Ada", "--id", "a/b"], "no '/'"),
        (["hello", "Ada", "--delay", "-5"], "delay"),
        (["hello", "\udcff"], "cannot be stored"),
        ([], "either"),
    ],
)
def test_a_mistake_is_named_and_nothing_starts(cli, arguments, message):
    before = cli.json("count")["count"]
    assert message in cli("start", *arguments, exits=2).stderr
    assert cli.json("count")["count"] == before


def test_an_id_in_use_follows_the_policy(cli, id):
    first = cli.json("start", "approval", "--id", id)
    cli("start", "approval", "--id", id, exits=4)
    assert cli.json("start", "approval", "--id", id, "--if-open", "use-existing") == {**first, "created": False}
    assert cli.json("start", "approval", "--id", id, "--if-open", "terminate")["created"]
    assert cli.json("result", id, "--run", first["runId"], exits=1)["status"] == "TERMINATED"
    cli("terminate", id)
    cli("start", "approval", "--id", id, "--if-closed", "reject", exits=4)


def test_a_repeated_idempotency_key_gets_the_first_run(cli, id):
    first, second = (cli.json("start", "total", '{"a": 1}', "--idempotency-key", id) for _ in range(2))
    assert (second["runId"], second["created"]) == (first["runId"], False)


def test_signal_with_start_delivers_to_the_new_run(cli):
    assert cli("start", "approval", "--signal", "approved", "--payload", "Grace", "--wait").stdout == "Hello, Grace\n"


def test_tags_keep_what_was_typed(cli, id):
    cli("start", "approval", "--id", id, "--tag", "zip=007", "--tag", "n=7", "--tag", "vip=true", "--tag", "v=1.10")
    assert cli.json("show", id)["tags"] == {"zip": "007", "n": 7, "vip": True, "v": "1.10"}


def test_a_delayed_run_outlasts_the_wait(cli, id):
    cli("start", "hello", "Later", "--id", id, "--delay", "1h", "--priority", 5, "--wait-timeout", "0.2", exits=6)
    assert cli.json("show", id)["activities"] == []


def test_a_signal_opens_the_gate_that_query_shows(cli, id):
    cli("start", "approval", "--id", id)
    eventually(lambda: cli("query", id).stdout == "AWAITING_APPROVAL\n")
    assert cli.json("result", id, "--timeout", 0, exits=6)["status"] == "RUNNING"
    cli("signal", id, "approved", "[1]", exits=2)
    assert "Did you mean 'approved'?" in cli("signal", id, "aproved", "Edsger").stderr
    assert cli("signal", id, "approved", "Edsger").stderr == ""
    assert cli("result", id).stdout == "Hello, Edsger\n"
    cli("signal", id, "approved", "Again", exits=3)


def test_a_kept_signal_waits_for_its_run(cli, id):
    cli("signal", id, "approved", "Early", "--keep")
    assert cli("start", "approval", "--id", id, "--wait").stdout == "Hello, Early\n"


def test_an_update_prints_the_reply_or_the_refusal(cli, id):
    cli("start", "till", "--id", id)
    assert [cli.json("update", id, "deposit", amount) for amount in (5, 7)] == [5, 12]
    assert "Only positive amounts." in cli("update", id, "deposit", 0, exits=1).stderr
    assert cli.json("query", id, "amounts") == [5, 7]


def test_a_failed_run_exits_1_with_its_error(cli):
    error = cli("start", "doomed", '"Out of stock."', "--wait", exits=1).stderr
    assert "ended FAILED" in error
    assert "Out of stock." in error
    assert "Traceback" not in error
