"""Serves an app with waitress, on threads of this process. Every use of waitress's internals is in this file.

Its public API cannot stop a server from another thread, resize its pool of threads, or change the body of its own
errors. tests/web/test_server.py and tests/web/test_adapters.py fail if the internals that do so change.
"""

import logging
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import ErrorTask

from orchestrator_web.http import long_requests, problems

THREADS = 32
MAX_CONNECTIONS = 900  # This stays under the usual limit of 1,024 open files.
FINISH_SECONDS = 5

_REMEDIES = {
    413: problems.REQUEST_TOO_LARGE,
    "Bad URI": "The URL has characters that must be percent-encoded. With curl, use --url-query NAME=VALUE.",
}


class _ProblemTask(ErrorTask):
    """Answers a request that waitress refuses before the app sees it."""

    def execute(self) -> None:
        error = self.request.error  # type: ignore[attr-defined]
        detail = _REMEDIES.get(error.code) or _REMEDIES.get(error.body) or f"{error.reason}: {error.body}"
        document = problems.document(error.code, detail)
        self.status = f"{error.code} {HTTPStatus(error.code).phrase}"
        self.response_headers = [("Content-Type", problems.MEDIA_TYPE), ("Connection", "close")]
        self.close_on_finish, self.content_length = True, len(document)
        self.write(document)


class _Channel(HTTPChannel):
    error_task_class = _ProblemTask

    def writable(self) -> bool:
        if self.total_outbufs_len:
            # A request's thread sends under this lock. Without waiting for it, the loop spins and hogs the GIL.
            with self.outbuf_lock:
                pass
        return super().writable()

    def send_continue(self) -> None:
        if not (self.request and self.request.error):  # Do not ask for a body that was already refused.
            super().send_continue()


@contextmanager
def serving(app: WSGIApplication, listener: socket.socket) -> Iterator[long_requests.Limiter]:
    """Serve for the length of a `with` block. At its end, waits are cut short and other requests finish."""
    limiter = long_requests.Limiter(lambda waits: server.task_dispatcher.set_thread_count(THREADS + waits))

    def with_limiter(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ[long_requests.ENVIRON_KEY] = limiter
        return app(environ, start_response)

    logging.getLogger("waitress").setLevel(logging.WARNING)  # It reports every client that leaves a stream.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns of every request that has to queue.
    channels: dict[int, Any] = {}
    server: Any = create_server(
        with_limiter,
        channels,
        sockets=[listener],
        threads=THREADS,
        ident="orchestrator",
        connection_limit=MAX_CONNECTIONS,
        asyncore_use_poll=True,
        channel_request_lookahead=1,  # Without this, waitress does not notice a client that hangs up.
        clear_untrusted_proxy_headers=False,  # The guard must see these headers.
        log_socket_errors=False,
        max_request_body_size=problems.MAX_REQUEST_BYTES + 1,
        recv_bytes=65536,
    )
    server.channel_class = _Channel
    loop = threading.Thread(target=server.run, name="orchestrator-http", daemon=True)
    loop.start()
    try:
        yield limiter
    finally:
        server.accepting = False
        limiter.close()
        server.task_dispatcher.shutdown(timeout=FINISH_SECONDS)
        with suppress(OSError):  # A loop that was already awake may close the trigger before it is pulled.
            server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        loop.join(FINISH_SECONDS)
