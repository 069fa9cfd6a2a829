"""Serves the web package's WSGI app from a Django view, so that Django's sessions decide who may use it."""

import io
from collections.abc import AsyncIterator, Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from asgiref.sync import sync_to_async
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import NoReverseMatch, reverse
from django.utils.module_loading import import_string
from django.views.decorators.csrf import csrf_exempt

from orchestrator.django import engine
from orchestrator.model.access import User

if TYPE_CHECKING:
    from flask import Flask

_USER = "orchestrator.user"


class Console:
    def as_view(self) -> Callable[..., HttpResponseBase]:
        @csrf_exempt  # The web package refuses requests from other sites by itself, and its forms have no token.
        @login_not_required  # LoginRequiredMiddleware would send staff to the customers' login.
        def console(request: HttpRequest, rest: str = "", **_: object) -> HttpResponseBase:
            user = _user_of(request)
            if user is None and not request.headers.get("Authorization", "").lower().startswith("bearer "):
                return _refusal(request)
            return self._respond(request, rest, user)

        for alias in connections:  # A verb's effect must be committed before the next page shows it.
            transaction.non_atomic_requests(alias)(console)
        return console

    @cached_property
    def _app(self) -> "Flask":
        from orchestrator_web.app import create_app  # Flask is slow to import.

        return create_app(engine, routes=[], authenticate=lambda request: request.environ[_USER])

    def _respond(self, request: HttpRequest, rest: str, user: User | None) -> HttpResponseBase:
        is_wsgi = "wsgi.version" in request.META
        answer: list[Any] = []
        environ = {**_environ(request, rest, is_wsgi), _USER: user}
        body = self._app(environ, lambda *head: answer.extend(head))  # type: ignore[arg-type]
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


def _user_of(request: HttpRequest) -> User | None:
    options, account = engine.options, cast(Any, request.user)
    if options.console_user:
        user: User | None = import_string(options.console_user)(request)
        return user
    permission = options.console_permission
    if not (
        account.is_active and getattr(account, "is_staff", False) and (not permission or account.has_perm(permission))
    ):
        return None
    return User(account.get_username(), "admin" if getattr(account, "is_superuser", False) else "operator")


def _refusal(request: HttpRequest) -> HttpResponseBase:
    if request.user.is_authenticated:
        raise PermissionDenied("This user may not use the workflow console.")
    try:
        return redirect_to_login(request.get_full_path(), reverse("admin:login"))
    except NoReverseMatch:
        return redirect_to_login(request.get_full_path())


def _environ(request: HttpRequest, rest: str, is_wsgi: bool) -> dict[str, Any]:
    from orchestrator_web.console.pages import POLLS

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
