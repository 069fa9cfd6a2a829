"""The payment service."""

from orchestrator import current
from orchestrator_samples.orders import contracts, outside
from orchestrator_samples.orders.banners import announce


@contracts.check_payment.implement
def check_payment(order_id: str) -> bool:
    outside.fail_first_attempt("checkPayment", order_id)
    paid = outside.is_paid(order_id)
    announce("=", f"checkPayment {order_id} -> {str(paid).lower()} (attempt={current().attempt})")
    return paid


@contracts.cancel_order.implement
def cancel_order(order_id: str) -> None:
    announce("~", f"cancelOrder {order_id}")


@contracts.refund_payment.implement
def refund_payment(order_id: str) -> None:
    announce(")", f"refundPayment {order_id}")
