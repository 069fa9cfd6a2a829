"""The console and the HTTP API, for staff: `path("workflows/", include("orchestrator.django.urls"))`."""

from django.urls import re_path

from orchestrator.django.console import Console

app_name = "orchestrator"
_console = Console().as_view()
urlpatterns = [re_path(r"^\Z", _console, name="console"), re_path(r"^(?P<rest>(?s:.+))\Z", _console)]
