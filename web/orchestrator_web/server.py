"""Serves an app with waitress, on threads of this process."""

import errno
import logging
import os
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

from orchestrator.model.errors import SettingsError
from orchestrator_web import guard, problems, waiting

THREADS = 32
MAX_CONNECTIONS = 900  # under the usual limit of 1,024 open files
FINISH_SECONDS = 5

_REMEDIES = {
    413: problems.REQUEST_TOO_LARGE,
    "Bad URI": "The URL has characters that must be percent-encoded. With curl, use --url-query NAME=VALUE.",
}


def listen(host: str, port: int, token: str | None) -> socket.socket:
    if not token and not guard.is_loopback(host):
        raise SettingsError(
            f"Serving on {host or 'every address'} lets other machines in, so it needs a token. "
            "Set ORCHESTRATOR_TOKEN to a long random text, such as the output of `openssl rand -hex 32`.",
            "token",
        )
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SettingsError(f"Port {port} is in use. Stop what uses it, or choose another with --port.") from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the name is not known"
        raise SettingsError(f"Cannot serve on {host}:{port}: {cause}. Check --host and --port.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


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
        if not (self.request and self.request.error):  # waitress would ask for a body that it has already refused
            super().send_continue()


@contextmanager
def serving(app: WSGIApplication, listener: socket.socket) -> Iterator[waiting.Room]:
    """Serve for the length of a `with` block. At its end, waits are cut short and other requests finish."""
    room = waiting.Room(lambda waits: server.task_dispatcher.set_thread_count(THREADS + waits))

    def with_room(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ[waiting.ENVIRON_KEY] = room
        return app(environ, start_response)

    logging.getLogger("waitress").setLevel(logging.WARNING)  # it reports every client that leaves a stream
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of every request that has to queue
    channels: dict[int, Any] = {}
    server: Any = create_server(
        with_room,
        channels,
        sockets=[listener],
        threads=THREADS,
        ident="orchestrator",
        connection_limit=MAX_CONNECTIONS,
        asyncore_use_poll=True,
        channel_request_lookahead=1,  # or it would not notice a client that hangs up
        clear_untrusted_proxy_headers=False,  # the guard must see them
        log_socket_errors=False,
        max_request_body_size=problems.MAX_REQUEST_BYTES + 1,
        recv_bytes=65536,
    )
    server.channel_class = _Channel
    loop = threading.Thread(target=server.run, name="orchestrator-http", daemon=True)
    loop.start()
    try:
        yield room
    finally:
        server.accepting = False
        room.close()
        server.task_dispatcher.shutdown(timeout=FINISH_SECONDS)
        with suppress(OSError):  # a loop that was already awake may close the trigger before it is pulled
            server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        loop.join(FINISH_SECONDS)
