"""Requests as they really arrive, and the answers when something is wrong."""

import json

import pytest

from orchestrator import Orchestrator
from orchestrator_web import create_app
from tests.support.ports import free_port
from tests.web import flows

AWKWARD = ["a\0b", "\ud800", "x" * 300, "", " ", "%", "'", "😀", 10**30, -(10**30), 1e308, [], {"\0": "\udfff"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("content_type", ["application/json", "application/x-www-form-urlencoded", "text/plain"])
def test_a_body_is_json_whatever_its_label(http, encoding, content_type):
    body = '{"workflowType": "echo", "id": "w",\r\n "input": "a=b&é+"}\r\n'.encode(encoding)
    http.post("/trigger-workflow", content=body, headers={"Content-Type": content_type})
    assert http.get("/workflows/w/result").json()["result"] == "a=b&é+"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "'workflowType' is required"),
        (b"{workflowType: echo}", 400, "line 1 column 2"),
        (b"[]", 400, "must be a JSON object"),
        (b'{"workflowType": "\xe9"}', 400, "utf-8"),
        (b'{"workflowType": "echo", "input": NaN}', 400, "no NaN"),
        (b"[" * 100_000, 413, "100 levels"),
        (b'{"workflowType": "echo", "input": %s}' % (b"[" * 101 + b"]" * 101), 413, "100 levels"),
    ],
    ids=range(7),
)
def test_a_body_that_cannot_be_used_is_refused_with_the_cause(http, body, status, cause):
    refused = http.post("/trigger-workflow", content=body)
    assert refused.status_code == refused.json()["status"] == status
    assert cause in refused.json()["detail"]


def test_a_payload_comes_back_equal(http, start):
    value = {"nul": "\0", "big": 10**40, "small": 1e-300, "markup": "</script>", "url": "amqp://a:b@c"}
    start("echo", input=value)
    assert http.get("/workflows/w/result").json()["result"] == value


def test_text_that_a_database_would_refuse_is_never_a_server_error(client_of, database_url):
    bodies = [
        ("/trigger-workflow", {"workflowType": "gated"}, "workflowType id taskQueue input signal tags delay priority"),
        ("/trigger-workflow", {"workflowType": "gated", "signal": "go", "payload": 1}, "workflowType payload timeout"),
        ("/reset", {"workflowId": "w", "node": "go"}, "workflowId runId node eventId reason"),
        ("/bulk/retry", {"workflowId": "w", "confirm": True}, "query node reason"),
        ("/workflows", {"tasks": [{"id": "a", "sleep": 1}]}, "id name tasks"),
    ]
    queries = {
        "GET /workflows": "status workflowType workflowId query sort cursor limit",
        "GET /workflows/w/query": "name runId",
        "GET /workflows/w/history": "cursor",
        "POST /retry": "node reason",
        "POST /pause": "reason",
    }
    with Orchestrator(flows, eager=True, database_url=database_url) as engine:
        engine.start(flows.gated(), id="w")
        http, answers = client_of(create_app(engine)), []
        for value in AWKWARD:
            for path, base, fields in bodies:
                answers += [http.post(path, content=json.dumps({**base, field: value})) for field in fields.split()]
            answers.append(http.post("/workflows/w/signals/any", content=json.dumps(value)))
        for text in ("a%00b", "%ED%A0%80", "%FF", "9" * 40):
            for request, fields in queries.items():
                method, path = request.split()
                target = "workflowId=w&" * (method == "POST")
                answers += [http.request(method, f"{path}?{target}{field}={text}") for field in fields.split()]
            answers += [http.get(f"/workflows/{text}"), http.get(f"/workflows/w/nodes/{text}")]
            answers.append(http.post(f"/workflows/w/signals/{text}"))
    assert [(str(each.url), each.request.read()) for each in answers if each.is_server_error] == []


def test_a_wrong_path_or_method_is_a_problem_document(http):
    assert "/docs" in http.get("/nowhere").json()["detail"]
    refused = http.get("/cancel")
    assert (refused.status_code, refused.json()["detail"]) == (405, "/cancel takes POST, not GET.")
    assert "POST" in refused.headers["Allow"]


def test_the_root_leads_to_the_console(http):
    landed = http.get("/", follow_redirects=True)
    assert (landed.status_code, landed.url.path.rstrip("/")) == (200, "/ui")


def test_a_crash_is_logged_and_not_shown(http, caplog):
    crashed = http.get("/crash")
    assert (crashed.status_code, "hunter2" in crashed.text) == (500, False)
    assert "RuntimeError" in caplog.text


def test_a_database_that_is_down_is_503_without_its_password(client_of, caplog):
    with Orchestrator(flows, database_url=f"postgresql://app:hunter2@127.0.0.1:{free_port()}/app") as engine:
        http = client_of(create_app(engine))
        answers = [http.get("/workflows"), http.post("/own"), http.get("/health")]
    assert [answer.status_code for answer in answers] == [503] * 3
    assert answers[0].headers["Retry-After"] == "1"
    assert "hunter2" not in caplog.text + "".join(answer.text for answer in answers)


def test_a_request_just_under_the_limit_is_taken(http, memory_cap):
    body = b'{"workflowType": "echo", "id": "w", "input": 1}'.ljust(257 * 2**20)
    assert http.post("/trigger-workflow", content=body).status_code == 202
