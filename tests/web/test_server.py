"""Streams, long polls and limits, on the real server."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import pytest

from orchestrator_web import server
from orchestrator_web.http import long_requests
from tests.support.waiting import eventually
from tests.web import flows


def events(response):
    event_id = None
    for line in response.iter_lines():
        if line.startswith("id: "):
            event_id = int(line[4:])
        elif line.startswith("data: "):
            event = json.loads(line[6:])
            assert event["eventId"] == event_id
            yield event


def ask(live, request):
    connection = socket.create_connection(live.address, timeout=30)
    connection.sendall(f"{request}\r\nHost: localhost\r\n\r\n".encode())
    return connection


def test_a_stream_resumes_with_no_gap_or_repeat_and_ends_with_the_run(live):
    run = live.engine.start(flows.gated(), id="streamed")
    with live.http.stream("GET", "/workflows/streamed/events") as response:
        assert response.headers["Content-Type"].startswith("text/event-stream")
        seen = list(islice(events(response), 2))
    with live.http.stream("GET", "/workflows/streamed/events?after=1", headers={"Last-Event-ID": "2"}) as response:
        run.signal(flows.go, 1)
        seen += events(response)
    assert seen == live.http.get("/workflows/streamed/history").json()
    assert live.http.get("/workflows/streamed/events", headers={"Last-Event-ID": str(len(seen))}).status_code == 204


def test_a_long_poll_answers_when_the_run_closes_and_follows_a_reset(live):
    run = live.engine.start(flows.gated(), id="polled")
    assert live.http.get("/workflows/polled/result?wait=0.05").status_code == 202
    eventually(lambda: live.limiter.count == 0)
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(live.http.get, "/workflows/polled/result?wait=600")
        eventually(lambda: live.limiter.count == 1)
        run.reset("go")
        run.signal(flows.go, 4)
        assert poll.result().json()["result"] == 8


def test_waits_starve_nothing_and_free_their_place_when_the_client_leaves(live, monkeypatch):
    monkeypatch.setattr(long_requests, "MAX_WAITS", 3 * server.THREADS)
    live.engine.start(flows.gated(), id="crowded")
    with ExitStack() as connections:
        for view in ("events", "result?wait=600", "result?wait=600") * server.THREADS:
            connections.enter_context(ask(live, f"GET /workflows/crowded/{view} HTTP/1.1"))
        eventually(lambda: live.limiter.count == long_requests.MAX_WAITS)

        assert live.http.post("/trigger-workflow", json={"workflowType": "echo"}).status_code == 202
        assert live.http.get("/workflows/crowded/result").status_code == 202
        one_more = live.http.get("/workflows/crowded/events")
        assert (one_more.status_code, one_more.headers["Retry-After"]) == (503, "1")
    eventually(lambda: live.limiter.count == 0)


def test_a_head_request_for_a_stream_holds_no_place(live):
    live.engine.start(flows.gated(), id="peeked")
    assert live.http.head("/workflows/peeked/events").status_code == 200
    eventually(lambda: live.limiter.count == 0)


@pytest.mark.parametrize("expect", ["", "\r\nExpect: 100-continue"])
def test_a_request_past_the_limit_is_refused_before_its_body_is_sent(live, expect):
    with ask(live, f"POST /workflows HTTP/1.1\r\nContent-Length: {257 * 2**20 + 1}{expect}") as connection:
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 413")
    assert "257 MiB" in json.loads(body)["detail"]


def test_a_chunked_body_is_read(live):
    body = iter([b'{"workflowType": ', b'"echo"}'])
    assert live.http.post("/trigger-workflow", content=body).status_code == 202


def test_the_fleet_shows_the_embedded_worker(live):
    assert [worker["alive"] for worker in live.http.get("/fleet").json()["workers"]] == [True]
    eventually(lambda: live.http.get("/health").json()["status"] == "ok")


def test_the_docs_page_works_in_a_browser_with_nothing_from_another_host(live, page):
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.goto(f"{live.http.base_url}/docs")
    page.get_by_text("List runs.").click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response(lambda response: "/workflows?" in response.url) as listed:
        page.get_by_role("button", name="Execute").click()
    assert listed.value.status == 200
    assert errors == [url for url in requested if not url.startswith((str(live.http.base_url), "data:"))] == []
