"""HTTP, the command line and the console give a large value's size, and a way to fetch it."""

import io
import json

import pytest

from orchestrator import Orchestrator
from orchestrator_web import create_app
from tests.cli.conftest import Cli
from tests.large import flows
from tests.large.flows import SIZE, big


@pytest.fixture
def http(in_memory):
    return create_app(in_memory).test_client()


def test_a_detail_shows_an_id_and_a_size_by_which_the_value_is_fetched(http, in_memory):
    assert http.post("/trigger-workflow", json={"workflowType": "relay", "id": "w", "input": big()}).status_code == 202
    detail = http.get("/workflows/w")
    assert len(detail.data) < 10_000
    shown = json.loads(detail.json["result"][0])
    assert shown["bytes"] == SIZE + 2
    assert http.get("/workflows/w/graph").json["nodes"][0]["output"] == shown
    assert http.get(f"/payloads/{shown['$payload']}").json == in_memory.payload(shown["$payload"]) == big()
    assert http.get("/workflows/w/result").json["result"] == big()
    in_memory.run("w").erase()
    for id in (shown["$payload"], "%00", "x" * 5000):
        assert http.get(f"/payloads/{id}").status_code == 404


def test_a_request_past_the_limit_is_refused_before_it_is_read(http):
    body = io.BytesIO(b"{}")
    answer = http.post("/workflows", input_stream=body, environ_overrides={"CONTENT_LENGTH": str(300 * 2**20)})
    assert (answer.status_code, body.tell()) == (413, 0)
    assert "256 MiB" in answer.json["detail"]


def test_the_console_links_to_a_value_that_it_does_not_load(http, in_memory, monkeypatch):
    run = in_memory.start(flows.relay(big()), id="w")
    in_memory.start(flows.mailbox(), id="box").signal(flows.parcel, big())
    link = f"/payloads/{json.loads(run.describe().result[0])['$payload']}"
    monkeypatch.setattr(in_memory.runtime.payloads.shelf, "get", pytest.fail)
    for address in ("/ui/runs/w", "/ui/runs/w?node=echo"):
        page = http.get(address).text
        assert "A value of 100 kB" in page
        assert link in page
    assert "A value of 100 kB" in http.get("/ui/runs/box?tab=signals").text


def test_the_command_line_names_the_command_that_fetches_a_value(tmp_path):
    url = f"sqlite:///{tmp_path}/runs.db"
    with Orchestrator(flows, eager=True, database_url=url) as engine:
        engine.start(flows.relay(big()), id="w").result()
    cli = Cli(url)
    for options in ((), ("--node", "echo")):
        shown = cli("show", "w", *options).output
        assert len(shown) < 5000
    id = shown.partition("To fetch the value of 100 kB: orchestrator payload ")[2].strip()
    assert json.loads(cli("payload", id).stdout) == cli.json("result", "w")["result"] == big()
