"""The checkout saga and monthly billing. The engine loads this module because of its name."""

from datetime import datetime

from django.db.models import F

from orchestrator import Fail, Node, Retry, Schedule, Signal, Start, current, days, each, graph, seconds, task
from orchestrator_samples.django_shop.store import tasks
from orchestrator_samples.django_shop.store.models import Charge, Invoice, Order, Product, Subscription

PATIENT = Retry(attempts=10)

packed = Signal("packed")
send_receipt = task(tasks.send_receipt, name="send_receipt")


@task(transactional=True)
def release_stock(order_id: int) -> None:
    order = Order.objects.get(pk=order_id)
    Product.objects.filter(order=order).update(stock=F("stock") + order.quantity)
    Order.objects.filter(pk=order_id).update(status="canceled")


@task(transactional=True)
def reject(order_id: int) -> None:
    Order.objects.filter(pk=order_id).update(status="rejected")


@task(transactional=True, undo=release_stock, on_failure=reject)
def reserve_stock(order_id: int) -> None:
    """The subtraction is not safe to repeat, and need not be: it commits together with the step's outcome."""
    order = Order.objects.select_related("product").get(pk=order_id)
    enough = Product.objects.filter(pk=order.product.pk, stock__gte=order.quantity)
    if not enough.update(stock=F("stock") - order.quantity):
        raise Fail("There is not enough in stock.")


@task(retry=PATIENT)
def refund() -> None:
    Charge.objects.filter(pk=current().step_key).update(refunded=True)


@task(retry=PATIENT, timeout=seconds(30), undo=refund, undo_in_doubt=True)
def charge_card(order_id: int) -> None:
    """A gateway is outside the transaction, so the idempotency key is what makes this safe to repeat."""
    order = Order.objects.select_related("product").get(pk=order_id)
    if order.card == "declined":
        raise Fail("The card was declined.")
    Charge.objects.get_or_create(key=current().idempotency_key, cents=order.product.cents * order.quantity)


@task(transactional=True)
def ship(order_id: int) -> None:
    Order.objects.filter(pk=order_id).update(status="shipped")


@graph(id="order-{order_id}")
def checkout(start: Start, order_id: int) -> Node[None]:
    """Reserve, charge, wait for the warehouse and ship. If a step fails, those before it are undone."""
    paid = start.then(reserve_stock(order_id)).then(charge_card(order_id))
    return paid.then(packed.wait(timeout=days(2))).then(send_receipt(order_id)).then(ship(order_id))


@task(retry=PATIENT)
async def active_subscriptions() -> list[int]:
    return [pk async for pk in Subscription.objects.filter(active=True).values_list("pk", flat=True)]


@task(transactional=True)
def invoice(subscription_id: int, at: datetime) -> None:
    subscription = Subscription.objects.get(pk=subscription_id)
    month = at.date().replace(day=1)
    Invoice.objects.get_or_create(subscription=subscription, month=month, defaults={"cents": subscription.cents})


@graph
def billing(start: Start, at: datetime) -> Node[list[None]]:
    """Invoice each active subscription for the month."""
    due = start.then(active_subscriptions())
    return due.then(each(due.out, lambda subscription_id: invoice(subscription_id, at)))


Schedule("monthly-billing", lambda at: billing(at), cron="0 6 1 * *")
