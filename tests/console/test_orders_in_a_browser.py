import re

import pytest
from playwright.sync_api import expect

from orchestrator import minutes, seconds
from tests.support.waiting import eventually

SERVICES = [f"orchestrator_samples.orders.{name}" for name in ("order", "email", "payment", "consignment")]


@pytest.fixture
def shop(serve):
    return serve(*SERVICES)


def send(shop, signal):
    shop.box(signal).click()
    shop.page.get_by_role("link", name="Send this signal").click()
    shop.confirm("Send")


def let_it_try_again(shop, task):
    expect(shop.box(task)).to_contain_text(re.compile("backoff|attempt 2"))
    shop.let_pass(seconds(3))


def test_an_order_is_followed_live_from_placed_to_completed(shop, page):
    page.goto(shop.address)
    page.get_by_role("link", name="Start a workflow").first.click()
    page.get_by_role("link", name="Start OrderWorkflow").click()
    page.get_by_label("request.orderId").fill("1002")
    page.get_by_role("button", name="Start").click()

    expect(page.locator("#waiting-for")).to_contain_text("paymentReceived")
    expect(shop.box("SendOrderPlacedNotification")).to_contain_text("succeeded")
    page.evaluate("window.neverReloaded = true")
    send(shop, "paymentReceived")
    expect(shop.box("CheckPayment")).to_have_class(re.compile("skipped"))
    expect(shop.box("ConsignmentWorkflow")).to_contain_text("waiting")

    consignment = shop.engine.run("consignment-1002")
    consignment.signal("customerConfirmed")
    consignment.signal("shipmentDispatched")
    eventually(lambda: consignment.query() == "OUT_FOR_DELIVERY")
    shop.let_pass(minutes(2) + seconds(5))
    expect(page.locator("#status")).to_have_text("Completed")
    expect(page.locator("#stage")).to_have_text("COMPLETE")
    expect(shop.box("ConsignmentWorkflow")).to_contain_text("succeeded")
    expect(shop.box("RefundPayment")).to_contain_text("skipped")
    assert page.evaluate("window.neverReloaded")

    page.get_by_role("link", name="Children").click()
    page.get_by_role("link", name="consignment-1002").click()
    page.get_by_role("link", name="order-1002").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("order-1002")


def test_a_cancelled_order_is_reset_by_clicking(shop, page):
    first = shop.engine.start_by_name("OrderWorkflow", {"orderId": "1001"})
    shop.open("runs/order-1001")
    expect(shop.box("paymentReceived")).to_contain_text("waiting")
    shop.let_pass(seconds(61))
    let_it_try_again(shop, "CheckPayment")
    expect(page.locator("#status")).to_have_text("Completed")
    expect(page.locator("#stage")).to_have_text("CANCELLED")

    shop.box("CheckPayment").click()
    expect(page.locator("#errors")).to_contain_text("FlakySimulated")
    page.get_by_role("link", name="Reset from here").click()
    expect(page.locator("dt:text-is('Run afresh') + dd")).to_contain_text("paymentReceived")
    expect(page.locator("dt:text-is('Kept') + dd")).to_have_text("SendOrderPlacedNotification")
    assert shop.engine.run("order-1001").row().id == first.run_id
    page.get_by_label("Reason").fill("The customer called")
    shop.confirm("Reset")

    expect(page.locator("#status")).to_have_text("Running")
    send(shop, "paymentReceived")
    expect(page.locator("#stage")).to_have_text("PAID_WAITING_FOR_CONSIGNMENT")
    page.get_by_role("link", name="History").click()
    expect(page.locator("#history")).to_contain_text("The customer called")
    page.get_by_role("link", name="an earlier run").click()
    expect(page.locator("#stage")).to_have_text("CANCELLED")
    expect(page.locator("#superseded")).to_be_visible()
    expect(page.locator("#lineage li")).to_have_count(2)
