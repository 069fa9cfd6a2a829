"""The shop has ATOMIC_REQUESTS, so each view's rows, starts and signals commit together or not at all."""

from django import forms
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from orchestrator import Conflict, NotFound
from orchestrator.django import engine
from orchestrator_samples.django_shop.store.models import Order
from orchestrator_samples.django_shop.store.workflows import checkout, packed

OrderForm = forms.modelform_factory(Order, fields=["email", "product", "quantity", "card"])


@csrf_exempt  # The sample's endpoints are for curl, and have no login.
@require_POST
def place_order(request: HttpRequest) -> JsonResponse:
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    order = form.save()
    engine.start(checkout(order.pk))
    return JsonResponse({"id": order.pk}, status=202)


def show_order(request: HttpRequest, order_id: int) -> JsonResponse:
    return JsonResponse({"id": order_id, "status": get_object_or_404(Order, pk=order_id).status})


@csrf_exempt
@require_POST
def report_packed(request: HttpRequest, order_id: int) -> JsonResponse:
    try:
        engine.run(f"order-{order_id}").signal(packed)
    except (NotFound, Conflict):
        return JsonResponse({"error": "There is no such open order."}, status=404)
    return JsonResponse({"id": order_id}, status=202)
