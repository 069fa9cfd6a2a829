import logging
import subprocess
import sys
from datetime import timedelta

import httpx
import pytest

from orchestrator_web import create_app
from tests.orders.paths import ENDPOINTS, NEVER_SHIPPED, PATHS, SERVICES, reset_and_pay, status

EVERY_PATH = {**PATHS, "never shipped": NEVER_SHIPPED}


@pytest.fixture
def http(workflows, caplog):
    caplog.set_level(logging.INFO, "orchestrator")
    for module in (*SERVICES, ENDPOINTS):
        workflows.load(module)
    with httpx.Client(transport=httpx.WSGITransport(create_app(workflows)), base_url="http://localhost") as client:
        yield client


def banners(caplog, requests=False):
    """The glyph and message of each banner from the endpoints, or from all else."""
    found = []
    for text in caplog.messages:
        if text.count("\n") == 2:
            above, message, below = text.split("\n")
            assert above == below == above[0] * 10
            if message.startswith(("GET ", "POST ")) == requests:
                found.append((above[0], message))
    return found


def step(http, workflow_id):
    return http.get(f"/workflows/{workflow_id}/query?name=currentStep").json()["result"]


def place(http, order_id, *posts):
    placed = http.post("/place-order", json={"orderId": order_id})
    for post in posts:
        assert http.post(f"/{post}?orderId={order_id}").status_code == 202
    return placed


@pytest.mark.parametrize("path", EVERY_PATH.values(), ids=EVERY_PATH)
def test_an_order_takes_its_path_and_logs_a_banner_at_each_step(http, caplog, path):
    path.drive(http)
    path.check(http)
    assert "".join(glyph for glyph, _ in banners(caplog)) == path.glyphs
    assert all(path.order_id in message for _, message in banners(caplog))


def test_the_steps_change_when_their_time_has_come(http, workflows):
    def after(seconds):
        workflows.advance(timedelta(seconds=seconds))
        return step(http, "consignment-7000")

    place(http, "7000")
    workflows.advance(timedelta(seconds=55))
    assert step(http, "order-7000") == "WAITING_FOR_PAYMENT"
    http.post("/payment?orderId=7000")
    assert step(http, "order-7000") == "PAID_WAITING_FOR_CONSIGNMENT"
    assert after(200) == "WAITING_FOR_SHIPMENT"
    http.post("/shipment?orderId=7000")
    assert [after(110), after(15), after(50), after(10)] == [
        "OUT_FOR_DELIVERY",
        "DELIVERED_WAITING_FOR_CUSTOMER",
        "DELIVERED_WAITING_FOR_CUSTOMER",
        "COMPLETE",
    ]


def test_a_parent_that_waits_for_its_consignment_says_so(http):
    place(http, "6000", "payment")

    rows = http.get("/workflows?workflowId=order-6000,consignment-6000").json()
    assert {row["workflowId"]: (row["status"], row["lastActivity"], row["lastActivityState"]) for row in rows} == {
        "consignment-6000": ("RUNNING", None, None),
        "order-6000": ("RUNNING", "SendPaymentCompletedNotification", "completed"),
    }
    parent, child = (http.get(f"/workflows/{kind}-6000").json() for kind in ("order", "consignment"))
    assert (parent["input"], child["input"]) == (['{"orderId":"6000"}'], ['"6000"'])
    assert [signal["name"] for signal in parent["signals"]] == ["paymentReceived"]
    assert [(each["taskQueue"], each["resetEventId"] is None) for each in parent["activities"]] == [
        ("email-tq", True),
        ("email-tq", False),
    ]
    assert [timer["duration"] for timer in parent["timers"]] == ["PT1M"]
    assert [run["executionTimeouts"]["workflowRunTimeout"] for run in (parent, child)] == ["PT10M", "PT20M"]
    [pending] = parent["pendingChildren"]
    assert (pending["runId"], pending["parentClosePolicy"]) == (child["runId"], "terminate")
    assert child["signals"] == child["activities"] == child["timers"] == child["pendingActivities"] == []


def test_a_reset_order_is_paid_without_a_second_order_placed_email(http, caplog):
    place(http, "2003")
    reset_and_pay(http, "2003")
    assert "".join(glyph for glyph, _ in banners(caplog)) == "*#!\\=~-$" + "@+:|/\\(.\"'$"
    assert len(http.get("/workflows?workflowId=order-2003").json()) == 2


def test_a_reset_order_waits_for_payment_again(http):
    place(http, "2003")
    status(http, "order-2003", 900)
    http.post("/reset-workflow", json={"orderId": "2003", "node": "CheckPayment"})
    assert step(http, "order-2003") == "WAITING_FOR_PAYMENT"


@pytest.mark.parametrize(("verb", "ending"), [("cancel", "CANCELED"), ("terminate", "TERMINATED")])
def test_stopping_an_order_stops_its_consignment(http, verb, ending):
    place(http, "9100", "payment")
    assert http.post(f"/{verb}?workflowId=order-9100").is_success
    assert status(http, "order-9100") == status(http, "consignment-9100") == ending


def test_a_consignment_started_alone_is_not_refunded(http, caplog):
    http.post("/trigger-workflow", json={"workflowType": "ConsignmentWorkflow", "input": "9009"})
    assert http.post("/shipment?orderId=9009").status_code == 202
    assert http.get("/workflows/consignment-9009/result?wait=900").json()["result"] == "UNDELIVERED"
    assert banners(caplog)[-1] == ("]", "UNDELIVERED 9009")


def test_an_id_is_taken_only_while_its_order_is_open(http):
    first = place(http, "1").json()
    again = place(http, "1")
    assert (again.status_code, again.json()["runId"]) == (409, first["runId"])
    status(http, "order-1", 900)
    assert place(http, 1).status_code == 202


@pytest.mark.parametrize("post", ["payment", "shipment", "customer-confirm"])
def test_nothing_is_kept_for_an_unknown_or_closed_order(http, post):
    assert http.post(f"/{post}?orderId=3").status_code == 404
    place(http, "3")
    status(http, "order-3", 900)
    assert http.post(f"/{post}?orderId=3").status_code == 404

    place(http, "3", "payment")
    assert http.get("/workflows/consignment-3").json()["signals"] == []


@pytest.mark.parametrize("order_id", ["abc", "", "-1", "1.5", "²", "1\n", "9" * 5000])
def test_an_id_that_is_not_a_number_is_refused(http, order_id):
    query = {"orderId": order_id}
    answers = [http.post(path, json=query) for path in ("/place-order", "/reset-workflow")]
    answers += [http.post(path, params=query) for path in ("/payment", "/shipment", "/customer-confirm")]
    answers += [http.get(path, params=query) for path in ("/check-payment", "/check-shipping")]
    assert {(answer.status_code, answer.json()["field"]) for answer in answers} == {(400, "orderId")}


def test_each_endpoint_has_its_own_glyph(http, caplog):
    place(http, "5", "payment", "shipment", "customer-confirm")
    for path in ("/check-payment?orderId=5", "/check-shipping?orderId=5", "/workflows", "/workflows/order-5"):
        http.get(path)
    step(http, "order-5")
    http.post("/reset-workflow", json={"orderId": "5", "eventId": 3})
    http.post("/trigger-workflow", json={"workflowType": "ConsignmentWorkflow", "input": "6"})
    http.post("/cancel?workflowId=order-5")
    http.post("/terminate?workflowId=a%0Ab")
    assert "".join(glyph for glyph, _ in banners(caplog, requests=True)) == "><{[%_?^}&`;,"


def test_each_service_loads_without_the_code_of_the_others():
    script = (
        "import sys, orchestrator\n"
        "for module in sys.argv[1:]:\n"
        "    print(orchestrator.Orchestrator(module).registry.queues(), sum(m in sys.modules for m in sys.argv[1:]))"
    )
    printed = subprocess.run([sys.executable, "-c", script, *SERVICES], stdout=subprocess.PIPE, text=True, check=True)
    assert printed.stdout.splitlines() == [
        "['order-tq'] 1",
        "['email-tq'] 2",
        "['payment-tq'] 3",
        "['consignment-tq'] 4",
    ]
