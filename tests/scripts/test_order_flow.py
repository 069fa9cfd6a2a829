"""The orders sample, written again as scripts, must run what its graphs run."""

import itertools
from contextlib import suppress

import pytest

from orchestrator import Fail, SignalTimeout, Status, Steps, minutes, script, seconds
from orchestrator.testing import Sandbox
from orchestrator_samples.orders import consignment, contracts, order
from orchestrator_samples.orders.contracts import Delivery, PlaceOrder


@script(name="ConsignmentWorkflow", id="consignment-{order_id}", timeout=minutes(20))
def consignment_script(order_id: str) -> Steps[Delivery]:
    yield from contracts.shipment_dispatched.wait()
    yield minutes(2)
    delivery = yield from contracts.check_shipping(order_id)
    if delivery is Delivery.DELIVERED:
        with suppress(SignalTimeout):
            yield from contracts.customer_confirmed.wait(timeout=minutes(1))
    return delivery


@script(name="OrderWorkflow", id="order-{request.order_id}", timeout=minutes(10))
def order_script(request: PlaceOrder) -> Steps[None]:
    order_id = request.order_id
    yield from contracts.send_placed(order_id)
    try:
        yield from contracts.payment_received.wait(timeout=minutes(1))
        paid = True
    except SignalTimeout:
        paid = yield from contracts.check_payment(order_id)
    if paid:
        yield from contracts.send_paid(order_id)
        if (yield from contracts.consignment(order_id)) is Delivery.DELIVERED:
            return
        yield from contracts.refund_payment(order_id)
    else:
        yield from contracts.cancel_order(order_id)
    yield from contracts.send_cancelled(order_id)


ACTIONS = [
    contracts.send_placed,
    contracts.send_paid,
    contracts.send_cancelled,
    contracts.cancel_order,
    contracts.refund_payment,
]
PATHS = [
    ("unpaid", "", None),
    *itertools.product(["signalled", "checked"], ["confirmed", "unconfirmed", "lost", "never shipped"], [None]),
    *(("checked", "lost", task) for task in [*ACTIONS[:3], contracts.check_payment, contracts.check_shipping]),
    ("checked", "lost", contracts.refund_payment),
    ("unpaid", "", contracts.cancel_order),
]


def play(sandbox, payment, shipping, failing):
    for action in ACTIONS:
        sandbox.stub(action)
    sandbox.stub(contracts.check_payment, returns=payment == "checked")
    sandbox.stub(contracts.check_shipping, returns=Delivery.UNDELIVERED if shipping == "lost" else Delivery.DELIVERED)
    if failing:
        sandbox.fail(failing, Fail)
    began, run = sandbox.now, sandbox.start(contracts.order(PlaceOrder(order_id="1")))
    if payment == "signalled" and run.status is Status.RUNNING:
        run.signal(contracts.payment_received)
    sandbox.advance(seconds(61))
    if shipping != "never shipped":
        sandbox.run("consignment-1").signal(contracts.shipment_dispatched, keep=True)
    if shipping == "confirmed":
        sandbox.run("consignment-1").signal(contracts.customer_confirmed)
    status = run.wait().status
    return status, (sandbox.now - began) // minutes(1), [(c.name, c.args, c.workflow_id) for c in sandbox.calls()]


@pytest.mark.parametrize(("payment", "shipping", "failing"), PATHS, ids=str)
def test_the_script_runs_the_same_tasks_in_the_same_order_as_the_graph(workflows, payment, shipping, failing):
    with Sandbox(order.order, consignment.consignment) as graphs:
        expected = status, _, calls = play(graphs, payment, shipping, failing)
    assert status is (Status.FAILED if failing else Status.TIMED_OUT if "never" in shipping else Status.COMPLETED)
    assert calls[0][0] == contracts.send_placed.name
    workflows.load(order_script)
    workflows.load(consignment_script)
    assert play(workflows, payment, shipping, failing) == expected
