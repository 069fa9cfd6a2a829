"""The order service."""

from orchestrator import Start, any_of, minutes
from orchestrator_samples import scaled
from orchestrator_samples.orders import contracts
from orchestrator_samples.orders.banners import banner
from orchestrator_samples.orders.contracts import Delivery, OrderStep, PlaceOrder, payment_received

PAYMENT_WINDOW = scaled(minutes(1))


@contracts.order.implement
def order(start: Start, request: PlaceOrder) -> None:
    order_id = request.order_id
    placed = start.stage(OrderStep.PLACED, log=banner("*", f"ORDER PLACED: {order_id}"))
    told = placed.then(contracts.send_placed(order_id))
    payment = told.stage(OrderStep.WAITING_FOR_PAYMENT).then(payment_received.wait(timeout=PAYMENT_WINDOW))

    signalled = payment.received.log(banner("@", f"PAYMENT SIGNAL RECEIVED {order_id}"))
    late = payment.timed_out.stage(OrderStep.CHECKING_PAYMENT, banner("!", f"TIMEOUT - CHECKING PAYMENT {order_id}"))
    checked = late.then(contracts.check_payment(order_id))

    paid = any_of(signalled, checked.when(True)).stage(OrderStep.PAID_WAITING_FOR_CONSIGNMENT)
    delivery = paid.then(contracts.send_paid(order_id)).then(contracts.consignment(order_id))

    unpaid = checked.when(False).stage(OrderStep.CANCELLING).then(contracts.cancel_order(order_id))
    lost = delivery.when(Delivery.UNDELIVERED).stage(OrderStep.REFUNDING)
    refunded = lost.then(contracts.refund_payment(order_id))
    cancelled = any_of(unpaid, refunded).then(contracts.send_cancelled(order_id))

    completed = banner("$", f"WORKFLOW COMPLETED {order_id}")
    delivery.when(Delivery.DELIVERED).stage(OrderStep.COMPLETE, log=completed)
    cancelled.stage(OrderStep.CANCELLED, log=completed)
