"""Stands in for the payment gateway and the carrier."""

from orchestrator import current
from orchestrator_samples.orders.banners import announce


class FlakySimulated(Exception):
    """The other side did not answer."""


def is_paid(order_id: str) -> bool:
    return int(order_id) % 2 == 0


def is_delivered(order_id: str) -> bool:
    return not order_id.endswith("9")


def fail_first_attempt(action: str, order_id: str) -> None:
    if current().attempt == 1:
        announce("\\", f"{action} {order_id} FLAKY-FAIL attempt=1")
        raise FlakySimulated(f"{action} fails on its first attempt, to show a retry.")
