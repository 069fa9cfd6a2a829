"""The app for an ASGI framework to mount. a2wsgi runs each request on a thread."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from a2wsgi import WSGIMiddleware

from orchestrator_web.http import long_requests

THREADS = 32

AsgiApplication = Callable[[Any, Any, Any], Awaitable[None]]


def from_wsgi(app: WSGIApplication) -> AsgiApplication:
    """a2wsgi alone would never notice that a client has left a stream, and ten of those would take all its threads."""

    def informed(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ[long_requests.HUNG_UP_KEY] = environ["asgi.scope"][long_requests.HUNG_UP_KEY]
        environ["wsgi.input_terminated"] = True  # A chunked body would otherwise be read as an empty one.
        environ["PATH_INFO"] = environ["PATH_INFO"] or "/"
        return app(environ, start_response)

    adapted: Any = WSGIMiddleware(informed, THREADS + long_requests.MAX_WAITS)  # type: ignore[arg-type]

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await adapted(scope, receive, send)
            return
        hung_up, messages = threading.Event(), asyncio.Queue[Any](1)

        async def listen() -> None:
            while (message := await receive())["type"] != "http.disconnect":
                await messages.put(message)
            hung_up.set()
            await messages.put(message)

        listener = asyncio.create_task(listen())
        try:
            await adapted({**scope, long_requests.HUNG_UP_KEY: hung_up.is_set}, messages.get, send)
        finally:
            hung_up.set()
            listener.cancel()

    return serve
