"""What the services agree on: names, queues, types, and how long things may take. It has no business logic."""

import re
from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from orchestrator import Node, Retry, Signal, Start, graph, minutes, seconds, task
from orchestrator_samples import scaled

ORDER_QUEUE = "order-tq"
EMAIL_QUEUE = "email-tq"
PAYMENT_QUEUE = "payment-tq"
CONSIGNMENT_QUEUE = "consignment-tq"

RETRY = Retry(attempts=3, delay=scaled(seconds(2)))

DIGITS = "^[0-9]{1,19}$"


def _numeric(order_id: str) -> str:
    if not re.fullmatch(DIGITS, order_id):
        raise ValueError("An order id is a number of up to 19 digits, such as 1001")
    return order_id


OrderId = Annotated[str, AfterValidator(_numeric), Field(examples=["1001"], json_schema_extra={"pattern": DIGITS})]


class PlaceOrder(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, coerce_numbers_to_str=True)

    order_id: OrderId


class Delivery(StrEnum):
    DELIVERED = "DELIVERED"
    UNDELIVERED = "UNDELIVERED"


class OrderStep(StrEnum):
    """The answers to an order's `currentStep` query."""

    PLACED = "PLACED"
    WAITING_FOR_PAYMENT = "WAITING_FOR_PAYMENT"
    CHECKING_PAYMENT = "CHECKING_PAYMENT"
    PAID_WAITING_FOR_CONSIGNMENT = "PAID_WAITING_FOR_CONSIGNMENT"
    CANCELLING = "CANCELLING"
    REFUNDING = "REFUNDING"
    CANCELLED = "CANCELLED"
    COMPLETE = "COMPLETE"


payment_received = Signal("paymentReceived")
shipment_dispatched = Signal("shipmentDispatched")
customer_confirmed = Signal("customerConfirmed")


@graph(
    name="OrderWorkflow", queue=ORDER_QUEUE, id="order-{request.order_id}", timeout=scaled(minutes(10)), contract=True
)
def order(start: Start, request: PlaceOrder) -> None:
    """Take an order through payment and delivery."""


@graph(
    name="ConsignmentWorkflow",
    queue=CONSIGNMENT_QUEUE,
    id="consignment-{order_id}",
    timeout=scaled(minutes(20)),
    contract=True,
)
def consignment(start: Start, order_id: OrderId) -> Node[Delivery]:
    """Ship a paid order, and find out whether it arrived."""
    raise NotImplementedError


@task(name="SendOrderPlacedNotification", queue=EMAIL_QUEUE, retry=RETRY, contract=True)
def send_placed(order_id: str) -> None:
    """Tell the customer that the order is placed."""


@task(name="SendPaymentCompletedNotification", queue=EMAIL_QUEUE, retry=RETRY, contract=True)
def send_paid(order_id: str) -> None:
    """Tell the customer that the payment has arrived."""


@task(name="SendOrderCancelledNotification", queue=EMAIL_QUEUE, retry=RETRY, contract=True)
def send_cancelled(order_id: str) -> None:
    """Tell the customer that the order is cancelled."""


@task(name="CheckPayment", queue=PAYMENT_QUEUE, retry=RETRY, contract=True)
def check_payment(order_id: OrderId) -> bool:
    """Ask the gateway whether the order was paid."""
    raise NotImplementedError


@task(name="CancelOrder", queue=PAYMENT_QUEUE, retry=RETRY, contract=True)
def cancel_order(order_id: str) -> None:
    """Cancel an order that was not paid."""


@task(name="RefundPayment", queue=PAYMENT_QUEUE, retry=RETRY, contract=True)
def refund_payment(order_id: str) -> None:
    """Refund an order that did not arrive."""


@task(name="CheckShipping", queue=CONSIGNMENT_QUEUE, retry=RETRY, contract=True)
def check_shipping(order_id: str) -> Delivery:
    """Ask the carrier whether the parcel arrived."""
    raise NotImplementedError
