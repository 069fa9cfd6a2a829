"""Shell lines as a person pastes them, with real curl and jq, against `orchestrator demo`."""

import json
import os
import subprocess
from contextlib import closing

import pytest

from tests.orders.paths import CANCELLED, PAID, PLACED, status
from tests.support.processes import Processes
from tests.support.services import MissingProgram, find_program
from tests.support.waiting import eventually
from tests.web.serving import connect

OPENING = """
curl -X POST localhost:8080/place-order -H 'Content-Type: application/json' -d '{"orderId":"2009"}'
curl -X POST 'localhost:8080/payment?orderId=2009'
curl -X POST 'localhost:8080/shipment?orderId=2009'
curl -X POST localhost:8080/place-order -H 'Content-Type: application/json' -d '{"orderId":"7001"}'
curl -X POST 'localhost:8080/payment?orderId=7001'
curl -X POST 'localhost:8080/shipment?orderId=7001'
curl -X POST 'localhost:8080/customer-confirm?orderId=7001'
curl -X POST localhost:8080/place-order -H 'Content-Type: application/json' -d '{"orderId":"2000"}'
curl -X POST localhost:8080/place-order -H 'Content-Type: application/json' -d '{"orderId":"2001"}'
curl -X POST localhost:8080/place-order -H 'Content-Type: application/json' -d '{"orderId":"2003"}'
curl -X POST localhost:8080/place-order -H 'Content-Type: application/json' -d '{"orderId":"9999"}'
"""


class Demo:
    def __init__(self, process):
        self.process, self.http = process, connect(process)

    def paste(self, lines):
        """What the lines print. Any answer but a 2xx fails."""
        script = 'curl() { command curl -sS --fail-with-body "$@"; }\n' + lines
        script = script.replace("localhost:8080", f"localhost:{self.http.base_url.port}")
        env = {**os.environ, "no_proxy": "*"}
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], capture_output=True, text=True, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def json(self, lines):
        return json.loads(self.paste(lines))

    def activities(self, workflow_id):
        return [activity["type"] for activity in self.http.get(f"/workflows/{workflow_id}").json()["activities"]]

    def reaches(self, workflow_id, step):
        eventually(lambda: self.http.get(f"/workflows/{workflow_id}/query").json().get("result") == step)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    try:
        for program in ("curl", "jq"):
            find_program(program, program)
    except MissingProgram as remedy:
        pytest.skip(str(remedy))
    with Processes(tmp_path_factory.mktemp("demo")) as processes:
        started = Demo(processes.orchestrator("demo", "--port", 0, "--time-scale", 0.05))
        with closing(started.http):
            started.paste(OPENING)
            yield started


def test_the_gateway_and_the_carrier_can_be_asked(demo):
    assert demo.json("curl 'localhost:8080/check-payment?orderId=42'") == {"completed": True}
    assert demo.json("curl 'localhost:8080/check-payment?orderId=43'") == {"completed": False}
    assert demo.json("curl 'localhost:8080/check-shipping?orderId=42'") == {"delivered": True}
    assert demo.json("curl 'localhost:8080/check-shipping?orderId=2009'") == {"delivered": False}


def test_the_lines_that_the_demo_prints_complete_an_order(demo):
    printed = [line for line in demo.process.output.splitlines() if line.startswith("  curl") and "1001" in line]
    assert json.loads(demo.paste("\n".join(printed)).splitlines()[-1])["status"] == "COMPLETED"
    assert "$$$$$$$$$$ WORKFLOW COMPLETED 1001 $$$$$$$$$$" in eventually(
        lambda: "COMPLETED 1001" in demo.process.output and " ".join(demo.process.output.split())
    )


def test_lines_pasted_back_to_back_take_the_happy_path(demo):
    assert status(demo.http, "order-7001") == "COMPLETED"
    assert demo.activities("order-7001") == [PLACED, PAID]
    assert demo.json("curl 'localhost:8080/workflows/consignment-7001/query?name=currentStep'")["result"] == "COMPLETE"


def test_an_even_order_goes_on_without_a_payment_signal(demo):
    demo.reaches("consignment-2000", "WAITING_FOR_SHIPMENT")
    answer = demo.json("curl 'localhost:8080/workflows/order-2000/query?name=currentStep'")
    assert answer["result"] == "PAID_WAITING_FOR_CONSIGNMENT"


def test_unpaid_and_lost_orders_end_with_the_cancellation_email(demo):
    cancelled = {"order-2003", "order-9999", "order-2009"}
    assert {status(demo.http, order) for order in cancelled} == {"COMPLETED"}
    assert demo.activities("order-2009") == [PLACED, PAID, "RefundPayment", CANCELLED]
    found = demo.paste("""curl "localhost:8080/workflows?status=COMPLETED" \\
      | jq -r '.[] | select(.lastActivity=="SendOrderCancelledNotification") | .workflowId'""")
    assert cancelled <= set(found.split()) <= {*cancelled, "order-2001", "order-9001"}


def test_a_cancelled_order_is_reset_and_paid(demo):
    assert status(demo.http, "order-2001") == "COMPLETED"
    demo.paste(r"""
    event_id=$(curl -s localhost:8080/workflows/order-2001 \
      | jq '.activities[] | select(.type=="CheckPayment") | .resetEventId')
    curl -X POST localhost:8080/reset-workflow -H 'Content-Type: application/json' \
      -d "{\"orderId\":\"2001\",\"eventId\":$event_id,\"reason\":\"gateway reconciliation\"}"
    curl -X POST 'localhost:8080/payment?orderId=2001'
    """)
    demo.reaches("consignment-2001", "WAITING_FOR_SHIPMENT")
    assert demo.activities("order-2001") == [PLACED, PAID]
    assert len(demo.json("curl 'localhost:8080/workflows?workflowId=order-2001'")) == 2


@pytest.mark.parametrize(
    ("order", "line", "ending"),
    [
        (9100, "curl -X POST 'localhost:8080/cancel?workflowId=order-9100'", "CANCELED"),
        (9200, "curl -X POST 'localhost:8080/terminate?workflowId=order-9200&reason=ops+test'", "TERMINATED"),
    ],
)
def test_stopping_an_order_stops_its_consignment(demo, order, line, ending):
    demo.paste(f"""
    curl -X POST localhost:8080/place-order -H 'Content-Type: application/json' -d '{{"orderId":"{order}"}}'
    curl -X POST 'localhost:8080/payment?orderId={order}'
    """)
    demo.reaches(f"consignment-{order}", "WAITING_FOR_SHIPMENT")
    demo.paste(line)
    assert status(demo.http, f"order-{order}") == status(demo.http, f"consignment-{order}") == ending
    counts = demo.json(
        "curl -s 'localhost:8080/workflows' | jq 'group_by(.status) | map({status: .[0].status, count: length})'"
    )
    assert {"status": ending, "count": 2} in counts


def test_either_workflow_can_be_triggered_by_name(demo):
    order = demo.json("""curl -X POST localhost:8080/trigger-workflow -H 'Content-Type: application/json' \\
      -d '{"id":"order-9001","workflowType":"OrderWorkflow","taskQueue":"order-tq","input":{"orderId":"9001"}}'""")
    assert order == {"workflowId": "order-9001", "runId": order["runId"], "workflowType": "OrderWorkflow"}
    demo.paste("""curl -X POST localhost:8080/trigger-workflow -H 'Content-Type: application/json' \\
      -d '{"id":"consignment-9002","workflowType":"ConsignmentWorkflow","taskQueue":"consignment-tq","input":"9002"}'
    """)
    demo.reaches("consignment-9002", "WAITING_FOR_SHIPMENT")


@pytest.mark.parametrize(
    ("query", "listed"),
    [
        ("status=RUNNING", set()),
        ("status=RUNNING,COMPLETED", {"order-2003", "order-7001", "consignment-7001"}),
        ("status=RUNNING&status=COMPLETED", {"order-2003", "order-7001", "consignment-7001"}),
        ("workflowType=OrderWorkflow", {"order-2003", "order-7001"}),
        ("workflowId=order-7001,order-2003", {"order-2003", "order-7001"}),
        ("status=COMPLETED&workflowId=order-2003", {"order-2003"}),
        ("status=COMPLETED&query=StartTime%3E'2000-04-23T00:00:00Z'", {"order-2003", "order-7001", "consignment-7001"}),
        ("status=COMPLETED&query=StartTime%3C'2000-04-23T00:00:00Z'", set()),
    ],
)
def test_the_list_is_filtered(demo, query, listed):
    assert status(demo.http, "order-2003") == status(demo.http, "order-7001") == "COMPLETED"
    found = {run["workflowId"] for run in demo.json(f'curl "localhost:8080/workflows?{query}"')}
    assert found & {"order-2003", "order-7001", "consignment-7001"} == listed
