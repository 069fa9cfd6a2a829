"""The email service."""

from orchestrator_samples.orders import contracts
from orchestrator_samples.orders.banners import announce


@contracts.send_placed.implement
def send_placed(order_id: str) -> None:
    announce("#", f"sendOrderPlacedNotification {order_id}")


@contracts.send_paid.implement
def send_paid(order_id: str) -> None:
    announce("+", f"sendPaymentCompletedNotification {order_id}")


@contracts.send_cancelled.implement
def send_cancelled(order_id: str) -> None:
    announce("-", f"sendOrderCancelledNotification {order_id}")
