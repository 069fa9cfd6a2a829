from django.http import HttpResponse
from django.urls import include, path

from orchestrator.django import engine
from tests.django.project.models import Note
from tests.django.project.workflows import one


def note(request, text):
    Note.objects.create(text=text)
    engine.start(one("write", f"after {text}"), id=text)
    return HttpResponse(str(1 / (text != "bad")))


urlpatterns = [
    path("note/<text>", note),
    path("ops/flöws/", include("orchestrator.django.urls")),
    path("plain/", include("orchestrator.django.urls", namespace="plain")),
]
