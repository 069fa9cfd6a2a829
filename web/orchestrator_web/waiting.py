"""Streams and long polls. Each holds a thread, so each gets one on top of those for ordinary requests."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress

from flask import Response, request
from werkzeug.exceptions import ServiceUnavailable

from orchestrator.model.errors import OrchestratorError

MAX_WAITS = 500
LOOK_UP_SECONDS = 1.0
"""How long a wait may go without asking whether anyone still wants its answer."""
KEEP_ALIVE_SECONDS = 10.0
ENVIRON_KEY = "orchestrator.room"


class Room:
    """Counts a server's waiting requests. `resize` is told each new count."""

    def __init__(self, resize: Callable[[int], None] = lambda _: None) -> None:
        self._resize = resize
        self._lock = threading.Lock()
        self.count = 0
        self.closed = False

    def enter(self) -> None:
        with self._lock:
            if self.closed or self.count >= MAX_WAITS:
                raise ServiceUnavailable(f"This server takes {MAX_WAITS} streams and long polls at once. Try again.")
            self.count += 1
            self._resize(self.count)

    def leave(self) -> None:
        with self._lock:
            self.count -= 1
            if not self.closed:
                self._resize(self.count)

    def close(self) -> None:
        with self._lock:
            self.closed = True


_other_servers = Room()


class Seat:
    """The current request's place in the room."""

    def __init__(self) -> None:
        self.room: Room = request.environ.get(ENVIRON_KEY, _other_servers)
        self._hung_up: Callable[[], bool] = request.environ.get("waitress.client_disconnected", bool)
        self.room.enter()

    @property
    def wanted(self) -> bool:
        return not (self.room.closed or self._hung_up())

    def close(self) -> None:
        self.room.leave()


def long_poll(seconds: float, done: Callable[[float], object]) -> None:
    """Call `done` with short timeouts until it is true, the time is up, the client has gone or the server stops."""
    if not seconds:
        done(0)
        return
    with closing(Seat()) as seat:
        while not done(min(seconds, LOOK_UP_SECONDS)) and seconds > LOOK_UP_SECONDS and seat.wanted:
            seconds -= LOOK_UP_SECONDS


def event_stream(frames: Generator[str | None, None, None]) -> Response:
    """Server-sent events. `frames` yields whole frames, and None at least every LOOK_UP_SECONDS while it has none.

    It runs after the request's context is gone.
    """
    seat = Seat()
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    response = Response(_sent(frames, seat), headers=headers, mimetype="text/event-stream")
    response.call_on_close(seat.close)
    return response


def _sent(frames: Generator[str | None, None, None], seat: Seat) -> Iterator[str]:
    yield "retry: 1000\n\n"
    last = time.monotonic()
    # After an outage the client connects again, and goes on from its last event.
    with closing(frames), suppress(OrchestratorError):
        for frame in frames:
            if not seat.wanted:
                return
            if frame or time.monotonic() - last > KEEP_ALIVE_SECONDS:
                yield frame or ": keep-alive\n\n"
                last = time.monotonic()
