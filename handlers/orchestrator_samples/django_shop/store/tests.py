"""The shop's own tests, for pytest-django. `workflows` is a fixture of orchestrator's."""

from datetime import UTC, datetime

import pytest
from django.db import transaction

from orchestrator import RunFailed, Status, days
from orchestrator.django import engine
from orchestrator_samples.django_shop.store.models import Charge, Invoice, Order, Product, Subscription
from orchestrator_samples.django_shop.store.workflows import billing, charge_card, checkout

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def mugs():
    return Product.objects.create(sku="mug", cents=900, stock=5)


def order(client, quantity=2, card="visa"):
    form = {"email": "ada@example.com", "product": "mug", "quantity": quantity, "card": card}
    return client.post("/orders", form).json()["id"]


def status(client, order_id):
    return client.get(f"/orders/{order_id}").json()["status"]


def test_an_order_is_charged_shipped_and_gets_a_receipt(workflows, client, mailoutbox):
    order_id = order(client)
    assert (Product.objects.get().stock, Charge.objects.get().cents) == (3, 1800)
    client.post(f"/orders/{order_id}/packed")
    assert workflows.run(f"order-{order_id}").status is Status.COMPLETED
    assert status(client, order_id) == "shipped"
    assert [message.to for message in mailoutbox] == [["ada@example.com"]]


def test_a_declined_card_puts_the_stock_back(workflows, client):
    order_id = order(client, card="declined")
    assert (status(client, order_id), Product.objects.get().stock, Charge.objects.count()) == ("canceled", 5, 0)


def test_an_order_for_too_many_is_rejected(workflows, client):
    assert (status(client, order(client, quantity=6)), Product.objects.get().stock) == ("rejected", 5)


def test_an_order_that_is_never_packed_is_refunded(workflows, client):
    order_id = order(client)
    workflows.advance(days(2))
    with pytest.raises(RunFailed):
        workflows.run(f"order-{order_id}").result()
    assert (status(client, order_id), Product.objects.get().stock, Charge.objects.get().refunded) == (
        "canceled",
        5,
        True,
    )


def test_a_charge_whose_reply_is_lost_is_made_once(workflows, client):
    workflows.fail(charge_card, ConnectionError, on_attempt=1, after_effect=True)
    order(client)
    workflows.advance(days(1))
    assert (len(workflows.calls(charge_card)), Charge.objects.count()) == (2, 1)


def test_an_order_that_is_rolled_back_leaves_no_run(workflows, mugs):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        engine.start(checkout(Order.objects.create(product=mugs, quantity=1).pk))
        raise ZeroDivisionError
    assert (workflows.count(), workflows.steps) == (0, [])


def test_each_active_subscription_gets_one_invoice_a_month(workflows):
    for cents, active in [(100, True), (200, True), (400, False)]:
        Subscription.objects.create(cents=cents, active=active)
    for _ in range(2):
        workflows.result(billing(datetime(2027, 3, 1, 6, tzinfo=UTC)))
    assert sorted(Invoice.objects.values_list("cents", flat=True)) == [100, 200]
