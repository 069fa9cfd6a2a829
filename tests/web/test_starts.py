import json

import pytest

GRAPH = {
    "id": "import-7",
    "tasks": [
        {"id": "get", "action": "double", "input": {"number": 2}},
        {"id": "ok", "signal": "approved", "timeout": "PT1H", "dependsOn": ["get"]},
        {"id": "put", "action": "double", "input": {"number": {"$from": "get"}}, "dependsOn": ["ok"]},
        {"id": "late", "workflow": "echo", "input": "é", "dependsOn": [{"id": "ok", "on": "timedOut"}]},
    ],
}


def trigger(http, headers=None, **fields):
    return http.post("/trigger-workflow", json={"workflowType": "gated", "id": "w", **fields}, headers=headers)


def test_a_start_says_where_the_run_is(http):
    started = trigger(http, id="zoë #1?%")
    assert started.status_code == 202
    assert http.get(started.headers["Location"]).json()["runId"] == started.json()["runId"]


def test_an_open_id_is_refused_used_or_taken_over_as_asked(http, start):
    first = start("gated")
    refused = trigger(http)
    assert (refused.status_code, refused.json()["runId"]) == (409, first)
    used = trigger(http, ifOpen="use_existing")
    assert (used.status_code, used.json()["runId"]) == (200, first)
    assert start("gated", ifOpen="terminate") != first
    assert http.get(f"/workflows/w?runId={first}").json()["status"] == "TERMINATED"


def test_a_closed_id_may_be_rejected(http, start):
    start("echo")
    assert trigger(http, ifClosed="reject").status_code == 409
    assert trigger(http, ifClosed="allow_if_failed").status_code == 409
    assert trigger(http).status_code == 202


def test_a_repeated_idempotency_key_gets_the_first_run(http):
    first, again = (trigger(http, {"Idempotency-Key": "k"}, workflowType="echo", id=None) for _ in range(2))
    assert (first.status_code, again.status_code, again.json()) == (202, 200, first.json())


def test_a_signal_can_come_with_the_start(http, start):
    start("gated", signal="go", payload=4)
    ending = http.get("/workflows/w/result").json()
    assert ending == {"status": "COMPLETED", "result": 8, "failure": None, "standing": [], "inDoubt": []}


def test_tags_delay_timeout_and_priority_reach_the_run(http, start):
    start("echo", tags={"tier": "gold", "size": 3, "rush": True}, delay=60, timeout="PT1H", priority=5)
    run = http.get("/workflows/w").json()
    assert run["tags"] == {"tier": "gold", "size": 3, "rush": True}
    assert run["executionTimeouts"]["workflowRunTimeout"] == "PT1H"
    assert http.get("/workflows/w/result?wait=50").status_code == 202
    assert http.get("/workflows/w/result?wait=20").status_code == 200


@pytest.mark.parametrize(
    ("fields", "field", "remedy"),
    [
        ({"workflowType": "gate"}, "workflowType", "Did you mean 'gated'?"),
        ({"ifopen": "fail"}, "ifopen", "Did you mean 'ifOpen'?"),
        ({"ifOpen": "replace"}, "ifOpen", "'use_existing'"),
        ({"id": "a/b"}, "workflowId", "no '/'"),
        ({"taskQueue": "a,b"}, "taskQueue", "no comma"),
        ({"delay": -1}, "delay", "between zero"),
        ({"delay": "5m"}, "delay", "PT5M"),
        ({"tags": {"a": [1]}}, "tags.a", "a boolean, a number"),
        ({"workflowType": "family", "input": "x"}, "input", "valid integer"),
        ({"signal": "go", "payload": "x"}, "payload", "valid integer"),
        ({"payload": 1}, "payload", "'input'"),
        ({"workflowType": "family"}, "size", "needs the argument"),
    ],
)
def test_a_bad_start_names_the_field_and_the_remedy_and_stores_nothing(http, fields, field, remedy):
    refused = trigger(http, **fields)
    assert (refused.status_code, refused.headers["Content-Type"]) == (400, "application/problem+json")
    assert refused.json()["field"] == field
    assert remedy in refused.json()["detail"]
    assert http.get("/workflows").json() == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_json_graph_runs_however_its_file_was_saved(http, encoding):
    saved = json.dumps(GRAPH, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    started = http.post("/workflows", content=saved)
    assert (started.status_code, started.json().keys()) == (202, {"workflowId", "runId"})
    assert http.post("/workflows", content=saved).status_code == 409
    assert http.post("/workflows?ifOpen=use_existing", content=saved).json() == started.json()

    http.post("/workflows/import-7/signals/approved")
    assert http.get("/workflows/import-7/result").json()["result"]["put"] == 8
    nodes = http.get("/workflows/import-7/graph").json()["nodes"]
    assert {node["id"]: node["state"] for node in nodes} == {
        "get": "succeeded",
        "ok": "succeeded",
        "put": "succeeded",
        "late": "skipped",
    }


def test_a_json_graph_with_a_cycle_is_refused(http):
    refused = http.post("/workflows", json={"tasks": [{"id": "loop", "sleep": 1, "dependsOn": ["loop"]}]})
    assert (refused.status_code, "loop" in refused.json()["detail"]) == (400, True)
