"""The shop's endpoints, Django's admin, and the workflow console behind the admin's login."""

from django.contrib import admin
from django.urls import include, path

from orchestrator_samples.django_shop.store import views

urlpatterns = [
    path("orders", views.place_order),
    path("orders/<int:order_id>", views.show_order),
    path("orders/<int:order_id>/packed", views.report_packed),
    path("admin/", admin.site.urls),
    path("workflows/", include("orchestrator.django.urls")),
]
