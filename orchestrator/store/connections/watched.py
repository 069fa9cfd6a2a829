"""A psycopg connection that notices when it has gone silent, and that keeps to a deadline.

libpq waits for ever on a connection whose packets are acknowledged but never answered. So this overrides
`Connection.wait`, which is not public, but is the one place through which every wait goes. If psycopg changes that,
tests/servers/test_outages.py fails.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

import psycopg
from psycopg.abc import PQGen

Result = TypeVar("Result")

TICK_SECONDS = 0.1
RECHECK_SECONDS = 0.3
CANCEL_SECONDS = 1

# Only the user who logged in may see its own sessions, and a user can be set up to switch to another role.
_AS_USER = "SET LOCAL ROLE NONE; "
_SESSION = "SELECT pid, backend_start::text FROM pg_stat_get_activity(pg_backend_pid())"
_WORKING = "SELECT 1 FROM pg_stat_activity WHERE state !~ '^idle' AND wait_event_type IS DISTINCT FROM 'Client' AND "
_OWN_SESSION = "pid = %s AND backend_start = %s::timestamptz"
# A pooler does not say which session it chose. So any will do that began a statement for us at about the right time.
_LIKELY_SESSION = (
    "usename = session_user AND datname = current_database() AND pid <> pg_backend_pid() "
    "AND application_name = current_setting('application_name') "
    "AND (now() - query_start BETWEEN interval '0.2 s' AND %s * interval '1 s') IS NOT FALSE"
)


class Session(NamedTuple):
    """A process of the server. Its id alone could be another's after a failover."""

    pid: int
    began: str


@dataclass(frozen=True)
class Server:
    """How to reach PostgreSQL, and how long a connection may be quiet before the server is asked about it."""

    parameters: dict[str, Any]
    quiet_seconds: float

    def connect(self) -> "WatchedConnection":
        connection = self._open()
        try:
            session = Session(*_ask(connection, _SESSION)[0])
        except BaseException:
            connection.close()
            raise
        connection.watch(self, session)
        return connection

    async def connect_async(self) -> "WatchedAsyncConnection":
        connection = await WatchedAsyncConnection.connect(autocommit=True, **self.parameters)
        try:
            async with psycopg.AsyncClientCursor(connection) as cursor:
                (await cursor.execute(_AS_USER + _SESSION)).nextset()
                connection.watch(self, Session(*(await cursor.fetchall())[0]))
            await connection.set_autocommit(False)
        except BaseException:
            await connection.close()
            raise
        return connection

    def is_working_for(self, session: Session | None, waited: float) -> bool | None:
        """Asks on a new connection. Returns None if that gets no answer either."""
        condition, values = (_OWN_SESSION, session) if session else (_LIKELY_SESSION, (waited + 1,))
        with suppress(psycopg.Error), self._open() as connection:
            return bool(_ask(connection, _WORKING + condition, values))
        return None

    def end(self, session: Session) -> None:
        """Ends a session of ours that we can no longer reach, which frees its locks."""
        with suppress(psycopg.Error), self._open() as connection:
            _ask(connection, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {_OWN_SESSION}", session)

    def _open(self) -> "WatchedConnection":
        return WatchedConnection.connect(autocommit=True, **self.parameters)


def _ask(connection: psycopg.Connection[Any], sql: str, values: tuple[object, ...] = ()) -> list[Any]:
    with psycopg.ClientCursor(connection) as cursor:
        cursor.execute(_AS_USER + sql, values).nextset()
        return cursor.fetchall()


class _Watched(psycopg.BaseConnection[Any]):
    server: Server | None = None
    session: Session | None = None
    """Behind a pooler this is None, and nothing that we set or prepare may outlast a transaction."""
    patient = False
    """Whether to go on waiting while the server cannot be asked, as when it or its pooler has no connection free."""

    def watch(self, server: Server, session: Session) -> None:
        self.server = server
        # A pooler makes up the process id that it announces, because it has no one session to name.
        if session.pid == self.info.backend_pid:
            self.session = session
        else:
            self.prepare_threshold = None

    def _aside(self, call: Callable[[], Result], wanted: Any) -> PQGen[Result]:
        """Make a blocking call on another connection."""
        yield from ()
        return call()

    def _cancel_if_late(self) -> None:
        """Only a blocking connection can be given a deadline."""

    def _watched(self, steps: PQGen[Result]) -> PQGen[Result]:
        """Passes psycopg's steps on. Each yields what it wants of the socket, and is sent what is ready, if any."""
        try:
            wanted = next(steps)
            while True:
                wanted = steps.send((yield wanted) or (yield from self._while_quiet(wanted)))
        except StopIteration as done:
            result: Result = done.value
            return result

    def _while_quiet(self, wanted: Any) -> PQGen[Any]:
        """A slow statement and a silent connection look alike from here, so the server is asked which this is."""
        since, server = time.monotonic(), self.server
        if server is None:  # The connection is new, or is itself the one that asks.
            seconds = float(self.info.get_parameters().get("connect_timeout", 3))
            return (yield from self._wait_for(wanted, seconds)) or self._give_up(since)
        while not (ready := (yield from self._wait_for(wanted, server.quiet_seconds))):
            # The statement may be about to begin, or its reply may be on the way. So one answer is not enough.
            for is_last in (False, True):
                ask = partial(server.is_working_for, self.session, time.monotonic() - since)
                working = yield from self._aside(ask, wanted)
                if working or (working is None and self.patient):
                    break
                if ready := (yield from self._wait_for(wanted, RECHECK_SECONDS)):
                    return ready
                if working is None:
                    self._give_up(since)
                if is_last:
                    if self.session:
                        yield from self._aside(partial(server.end, self.session), wanted)
                    self._give_up(since)
        return ready

    def _wait_for(self, wanted: Any, seconds: float) -> PQGen[Any]:
        """Ticks are counted in place of time, so that a process that was itself held up does not blame the server."""
        for _ in range(max(1, round(seconds / TICK_SECONDS))):
            if ready := (yield wanted):
                return ready
            self._cancel_if_late()
        return None

    def _give_up(self, since: float) -> NoReturn:
        self.pgconn.finish()
        raise psycopg.OperationalError(f"the connection was silent for {time.monotonic() - since:.0f} s")


class WatchedConnection(_Watched, psycopg.Connection[Any]):
    deadline: float | None = None
    """A statement that is still running at this `time.monotonic()` is canceled."""

    def wait(self, gen: PQGen[Result], *_: Any, **options: Any) -> Result:
        return super().wait(self._watched(gen), **{**options, "interval": TICK_SECONDS})

    def _cancel_if_late(self) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            self.deadline = time.monotonic() + CANCEL_SECONDS
            try:
                self.cancel_safe(timeout=CANCEL_SECONDS)
            except psycopg.Error:
                self.pgconn.finish()
                raise psycopg.OperationalError("the server did not answer in time") from None


class WatchedAsyncConnection(_Watched, psycopg.AsyncConnection[Any]):
    patient = True  # It is only ever lent to tasks, and slow ones may be why there is no connection free.

    async def wait(self, gen: PQGen[Result], *_: Any, **options: Any) -> Result:
        return await super().wait(self._watched(gen), **{**options, "interval": TICK_SECONDS})

    def _aside(self, call: Callable[[], Result], wanted: Any) -> PQGen[Result]:
        """The call is made on a thread, so that the event loop goes on."""
        called = asyncio.get_running_loop().run_in_executor(None, call)
        while not called.done():
            yield wanted
        return called.result()
