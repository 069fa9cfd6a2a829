"""A Celery task that knows nothing of workflows. It still works with `.delay()`."""

from celery import shared_task
from django.core.mail import send_mail
from django.db import OperationalError

from orchestrator_samples.django_shop.store.models import Order


@shared_task(autoretry_for=(OSError, OperationalError), retry_backoff=True, max_retries=8)
def send_receipt(order_id: int) -> None:
    order = Order.objects.get(pk=order_id)
    send_mail(f"Your order {order_id}", "It is on its way.", "shop@example.com", [order.email])
