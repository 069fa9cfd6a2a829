"""Serves the web package's WSGI app from a Django view, so that Django's sessions decide who may use it."""

import io
from collections.abc import AsyncIterator, Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import NoReverseMatch, reverse
from django.views.decorators.csrf import csrf_exempt

from orchestrator.django import engine

if TYPE_CHECKING:
    from flask import Flask


class Console:
    def as_view(self) -> Callable[..., HttpResponseBase]:
        @csrf_exempt  # The web package refuses requests from other sites by itself, and its forms have no token.
        @login_not_required  # LoginRequiredMiddleware would send staff to the customers' login.
        def console(request: HttpRequest, rest: str = "", **_: object) -> HttpResponseBase:
            return _refusal(request) or self._respond(request, rest)

        for alias in connections:  # A verb's effect must be committed before the next page shows it.
            transaction.non_atomic_requests(alias)(console)
        return console

    @cached_property
    def _app(self) -> "Flask":
        from orchestrator_web.app import create_app  # Flask is slow to import.

        return create_app(engine, routes=[])

    def _respond(self, request: HttpRequest, rest: str) -> HttpResponseBase:
        is_wsgi = "wsgi.version" in request.META
        answer: list[Any] = []
        body = self._app(_environ(request, rest, is_wsgi), lambda *head: answer.extend(head))  # type: ignore[arg-type]
        status, headers = answer[0], dict(answer[1])
        response: HttpResponseBase
        if headers.get("Content-Type", "").startswith("text/event-stream"):
            for connection in connections.all(initialized_only=True):
                if not connection.in_atomic_block:  # An open page must not hold one for hours.
                    connection.close()
            response = StreamingHttpResponse(body if is_wsgi else _Awaited(body))
            response["Content-Encoding"] = "identity"  # GZipMiddleware would hold events back.
        else:
            response = HttpResponse(body)
        response.status_code = int(status.partition(" ")[0])
        for name, value in headers.items():
            response[name] = value
        return response


def _refusal(request: HttpRequest) -> HttpResponseBase | None:
    user: Any = request.user
    if not user.is_authenticated:
        try:
            return redirect_to_login(request.get_full_path(), reverse("admin:login"))
        except NoReverseMatch:
            return redirect_to_login(request.get_full_path())
    permission = engine.options.console_permission
    if not (user.is_active and getattr(user, "is_staff", False) and (not permission or user.has_perm(permission))):
        raise PermissionDenied("Only staff may use the workflow console.")
    return None


def _environ(request: HttpRequest, rest: str, is_wsgi: bool) -> dict[str, Any]:
    from orchestrator_web.console.pages import POLLS
    from orchestrator_web.http.guard import LET_IN

    def as_wsgi(path: str) -> str:
        return path.encode().decode("latin-1")

    return {
        **{
            name: value
            for name, value in request.META.items()
            if name not in ("HTTP_TRANSFER_ENCODING", "wsgi.file_wrapper")
        },
        "SCRIPT_NAME": as_wsgi(request.path.removesuffix(rest).removesuffix("/")),
        "PATH_INFO": as_wsgi(f"/{rest}"),
        "HTTP_HOST": request.get_host(),
        "CONTENT_LENGTH": str(len(request.body)),
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.url_scheme": request.scheme,
        LET_IN: True,
        # A stream would take the whole of a process that serves one request at a time, as gunicorn's do by default.
        POLLS: is_wsgi and not request.META.get("wsgi.multithread"),
    }


class _Awaited:
    """Under ASGI, Django would read a plain iterator to its end before it sent any of it."""

    def __init__(self, body: Iterable[bytes]) -> None:
        self._chunks = iter(body)
        self.close = getattr(body, "close", bool)  # Django calls it on the request's thread, after any last read.

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await sync_to_async(self._read)()) is not None:
            yield chunk

    def _read(self) -> bytes | None:
        return next(self._chunks, None)
