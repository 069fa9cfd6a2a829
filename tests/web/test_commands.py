import json
import re
import socket

import pytest

from tests.support.waiting import eventually
from tests.web.serving import connect

DEV = ("dev", "tests.web.flows", "--port", 0)


def test_a_run_goes_on_after_dev_is_killed_during_its_timer(processes):
    first = processes.orchestrator(*DEV)
    with connect(first) as http:
        http.post("/trigger-workflow", json={"workflowType": "nap", "id": "w"})
        eventually(lambda: http.get("/workflows/w/query").json()["result"] == "ASLEEP")
    first.kill()

    with connect(processes.orchestrator(*DEV)) as http:
        assert http.get("/workflows/w/result?wait=60").json()["result"] == 4
        run = http.get("/workflows/w").json()
    assert [activity["attempt"] for activity in run["activities"]] == [1, 1]


def test_the_start_that_dev_suggests_is_accepted(processes):
    dev = processes.orchestrator("dev", "tests.web.billing", "--port", 0)
    body = json.loads(re.search("trigger-workflow -d '(.*)'", dev.wait_for_output("Press Ctrl-C"))[1])
    assert (body["input"]["customer"], body["input"]["trial_days"]) == ("<customer>", 14)
    with connect(dev) as http:
        assert http.post("/trigger-workflow", json=body).status_code == 202


def test_ctrl_c_ends_open_streams_and_stops_cleanly(processes):
    dev = processes.orchestrator(*DEV)
    with connect(dev) as http:
        http.post("/own")
        with http.stream("GET", "/workflows/own/events") as stream:
            dev.interrupt()
            assert stream.read().startswith(b"retry:")
    assert dev.wait() == 0
    assert "Traceback" not in dev.output and "WARNING" not in dev.output


@pytest.mark.parametrize(("grace", "code"), [("0.1", 0), ("600", 130)], ids=["after the grace", "on a second Ctrl-C"])
def test_dev_stops_although_a_task_never_returns(processes, grace, code):
    dev = processes.orchestrator(*DEV, env={"ORCHESTRATOR_GRACE_SECONDS": grace})
    with connect(dev) as http:
        http.post("/trigger-workflow", json={"workflowType": "stuck"})
    dev.wait_for_output("hanging")
    if code:
        dev.interrupt()
        dev.wait_for_output("Press Ctrl-C again")
        dev.interrupt()
    assert (dev.wait() if code else dev.stop()) == code


def test_web_needs_no_workflow_code_and_keeps_the_token_out_of_its_output(processes):
    web = processes.orchestrator("web", "--port", 0, env={"ORCHESTRATOR_TOKEN": "s3cret"})
    with connect(web) as http:
        assert http.get("/workflows").status_code == 401
        assert http.get("/workflows", headers={"Authorization": "Bearer s3cret"}).json() == []
    assert (web.stop(), "s3cret" in web.output) == (0, False)


def test_a_command_that_cannot_start_says_why(processes):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusals = {
            f"Port {port} is in use": processes.orchestrator("web", "--port", port),
            "needs a token": processes.orchestrator("web", "--host", "0.0.0.0", "--port", port),
            "no task or workflow": processes.orchestrator("dev", "--port", port),
        }
        for cause, process in refusals.items():
            assert process.wait() == 2
            assert cause in process.output and "Traceback" not in process.output
