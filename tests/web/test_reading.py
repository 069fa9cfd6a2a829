import pytest


def pages(http, url):
    while url:
        answer = http.get(url)
        assert answer.status_code == 200, answer.text
        yield answer.json()
        url = answer.links.get("next", {}).get("url")


def test_the_link_header_leads_through_a_filtered_list(http, start):
    for number in range(5):
        start("echo", f"e{number}")
        start("gated", f"g{number}")
    found = pages(http, "/workflows?limit=2&status=running&status=failed&sort=WorkflowId")
    assert [[run["workflowId"] for run in page] for page in found] == [["g0", "g1"], ["g2", "g3"], ["g4"]]
    counts = http.get("/counts", params={"query": "WorkflowId != 'e0'"}).json()
    assert (counts["total"], counts["byStatus"]["COMPLETED"]) == (9, 4)


def test_the_graph_history_and_children_are_paged_whatever_the_id(http, start):
    start("family", "é >?#%", input=5)
    run = "/workflows/%C3%A9%20%3E%3F%23%25"
    assert [len(page) for page in pages(http, f"{run}/children?limit=2")] == [2, 2, 1]
    events = [event["eventId"] for page in pages(http, f"{run}/history?limit=3") for event in page]
    assert events == list(range(1, http.get(run).json()["historyLength"] + 1))
    nodes = [node for page in pages(http, f"{run}/graph?limit=2") for node in page["nodes"]]
    assert [node["output"] for node in nodes if node["kind"] == "child"] == [0, 1, 2, 3, 4]


def test_a_result_is_202_while_open_and_has_the_failure_once_failed(http, start):
    start("gated", "open")
    start("broken")
    waiting, failed = http.get("/workflows/open/result?wait=3"), http.get("/workflows/w/result")
    assert (waiting.status_code, waiting.json()["status"]) == (202, "RUNNING")
    assert (failed.status_code, failed.json()["failure"]["message"]) == (200, "out of order")
    assert len(http.get("/workflows/w/nodes/break_down").json()["errors"]) == 1


@pytest.mark.parametrize("view", ["", "/query", "/result", "/graph", "/history", "/children", "/events", "/nodes/x"])
def test_an_unknown_workflow_or_run_is_404(http, start, view):
    start("echo")
    assert http.get(f"/workflows/other{view}").status_code == 404
    assert http.get(f"/workflows/w{view}?runId=other").status_code == 404


@pytest.mark.parametrize(
    ("query", "field", "remedy"),
    [
        ("stauts=running", "stauts", "Did you mean 'status'?"),
        ("status=runing", "status", "RUNNING"),
        ("limit=0", "limit", "1"),
        ("limit=1&limit=2", "limit", "Give it once"),
        ("query=WorkflowId = = 1", "query", "14"),
        ("cursor=nonsense", "cursor", "cursor"),
    ],
)
def test_a_bad_filter_is_refused_and_not_ignored(http, query, field, remedy):
    refused = http.get(f"/workflows?{query}").json()
    assert (refused["status"], refused["field"]) == (400, field)
    assert remedy.lower() in refused["detail"].lower()


def test_the_definitions_say_what_can_be_started(http):
    found = {each["name"]: each for each in http.get("/definitions").json()}
    assert (found["echo"]["description"], found["double"]["kind"]) == ("Gives its input back.", "task")
    assert found["family"]["inputSchema"]["required"] == ["size"]
    assert found["gated"]["signals"]["go"] == {"type": "integer"}
