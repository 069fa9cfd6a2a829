"""The only use of psycopg's low-level API. tests/store/test_postgresql.py and test_connections.py cover each part.

There are two reasons for it. libpq waits for ever on a connection that has gone silent, and `Connection.wait` is the
one place through which every wait goes. And between two short statements, SQLAlchemy's and psycopg's cursors take as
long as the database does, so the statements of every step go straight to libpq.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import psycopg
from psycopg import generators
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult
from sqlalchemy import Dialect
from sqlalchemy.exc import DBAPIError

from orchestrator.store.connections import errors, tuning
from orchestrator.store.sql import Rows

Result = TypeVar("Result")
Parameters = Sequence[Any] | None

TICK_SECONDS = 0.1
RECHECK_SECONDS = 0.3
CANCEL_SECONDS = 1

_SUCCESSES = frozenset({ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK})
_IDLE, _TEXT = TransactionStatus.IDLE, PyFormat.TEXT
_BEGIN = tuning.BEGIN.encode()

_SESSION = "SELECT pid, backend_start::text FROM pg_stat_get_activity(pg_backend_pid())"
_WORKING = "SELECT FROM pg_stat_activity WHERE state = 'active' AND wait_event_type IS DISTINCT FROM 'Client' AND "
_OWN_SESSION = "pid = %s AND backend_start = %s::timestamptz"
# A pooler does not say which session it chose. So any will do that began a statement for us at about the right time.
_LIKELY_SESSION = (
    "usename = session_user AND datname = current_database() AND pid <> pg_backend_pid() "
    "AND application_name = current_setting('application_name') "
    "AND now() - query_start BETWEEN interval '0.2 s' AND %s * interval '1 s'"
)


@dataclass(frozen=True)
class Server:
    """How to reach PostgreSQL, and how long a connection may be quiet before the server is asked about it."""

    parameters: dict[str, Any]
    quiet_seconds: float

    def connect(self) -> "WatchedConnection":
        connection = WatchedConnection.connect(autocommit=True, **self.parameters)
        try:
            [(pid, began)] = connection.execute(_SESSION, prepare=False)
        except BaseException:
            connection.close()
            raise
        connection.server = self
        # A pooler makes up the process id that it announces, because it has no one session to name.
        if pid == connection.info.backend_pid:
            connection.session = (pid, began)
        else:
            connection.prepare_threshold = None
        return connection

    def is_working_for(self, session: tuple[int, str] | None, waited: float) -> bool:
        """Asks on a new connection. It raises if that fails too."""
        condition, values = (_OWN_SESSION, session) if session else (_LIKELY_SESSION, (waited + 1,))
        with WatchedConnection.connect(autocommit=True, **self.parameters) as connection:
            return connection.execute(_WORKING + condition, values).rowcount > 0

    def end(self, session: tuple[int, str]) -> None:
        """Ends a session of ours that we can no longer reach, which frees its locks."""
        with suppress(psycopg.Error), WatchedConnection.connect(autocommit=True, **self.parameters) as connection:
            connection.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {_OWN_SESSION}", session)


class WatchedConnection(psycopg.Connection[Any]):
    """A connection that never waits for a server that is not working on its statement."""

    server: Server | None = None
    session: tuple[int, str] | None = None
    """The server process's id and start time. Behind a pooler it is None, and nothing may outlast a transaction."""
    deadline: float | None = None
    """A statement that is still running at this `time.monotonic()` is canceled."""

    def wait(self, gen: PQGen[Result], *_: Any, **options: Any) -> Result:
        return super().wait(self._watched(gen), **{**options, "interval": TICK_SECONDS})

    def _watched(self, steps: PQGen[Result]) -> PQGen[Result]:
        """Passes psycopg's steps on, and counts the ticks in which the socket did nothing.

        Ticks are counted in place of time, so that a process that was itself held up does not blame the server.
        """
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                if not ready:
                    ready = yield from self._while_quiet(wanted)
                wanted = steps.send(ready)
        except StopIteration as done:
            result: Result = done.value
            return result

    def _while_quiet(self, wanted: Any) -> PQGen[Any]:
        """A slow statement and a silent connection look alike from here, so the server is asked which this is."""
        since, server, doubts = time.monotonic(), self.server, 0
        seconds = server.quiet_seconds if server else float(self.info.get_parameters().get("connect_timeout", 3))
        while True:
            for _ in range(max(1, round(seconds / TICK_SECONDS))):
                if ready := (yield wanted):
                    return ready
                self._cancel_if_late()
            if server is None or doubts > 1:
                self._give_up(since, end_session=doubts == 2)
            try:
                doubts = 0 if server.is_working_for(self.session, time.monotonic() - since) else doubts + 1
            except psycopg.Error:
                doubts = 3
            # The reply may be on its way, so a doubt is followed by one more short wait.
            seconds = RECHECK_SECONDS if doubts else server.quiet_seconds

    def _cancel_if_late(self) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            self.deadline = time.monotonic() + CANCEL_SECONDS
            try:
                self.cancel_safe(timeout=CANCEL_SECONDS)
            except psycopg.Error:
                self.pgconn.finish()
                raise psycopg.OperationalError("the server did not answer in time") from None

    def _give_up(self, since: float, end_session: bool) -> NoReturn:
        self.pgconn.finish()
        if end_session and self.server and self.session:
            self.server.end(self.session)
        raise psycopg.OperationalError(f"the connection was silent for {time.monotonic() - since:.0f} s")


class LibpqLink:
    """A `Link` on a connection of its own. It closes itself at an outage, and its errors come as SQLAlchemy's.

    With a session to itself, it sets the session up once and prepares each statement once. Behind a pooler, it sends
    the settings with each transaction and names no statement, all in the one round trip.
    """

    def __init__(self, server: Server, dialect: Dialect, schema: str | None, idle_seconds: float) -> None:
        self.dialect, self.schema = dialect, schema
        self._names: dict[str, bytes] = {}
        try:
            self._connection = server.connect()
        except psycopg.Error as error:
            raise _wrapped(error, None) from error
        self._pgconn, self._adapter = self._connection.pgconn, Transformer(self._connection)
        self._send: Callable[[str, Parameters], PGresult] = self._unnamed
        optional = self.run(tuning.OPTIONAL_SETTINGS)
        if self._connection.session:
            self.run(tuning.for_links(idle_seconds, optional, local=False))
            self._send = self._prepared
        else:
            self._settings = tuning.for_links(idle_seconds, optional, local=True).encode()
            self._send = self._pooled

    @property
    def is_ready(self) -> bool:
        """Whether it is open, and in no transaction or statement."""
        return self._pgconn.transaction_status == _IDLE

    def run(self, sql: str, values: Any = ()) -> Rows:
        try:
            result = self._send(sql, self._adapter.dump_sequence(values, [_TEXT] * len(values)))
        except psycopg.Error as error:
            wrapped = _wrapped(error, sql)
            if errors.is_outage(wrapped):
                self.close()
            raise wrapped from error
        self._adapter.set_pgresult(result)
        return self._adapter.load_rows(0, result.ntuples, tuple)

    def _prepared(self, sql: str, parameters: Parameters) -> PGresult:
        name = self._names.get(sql)
        if name is None:
            name = b"orchestrator_%d" % len(self._names)
            self._pgconn.send_prepare(name, sql.encode())
            self._reply()
            self._names[sql] = name
        self._pgconn.send_query_prepared(name, parameters)
        return self._reply()

    def _unnamed(self, sql: str, parameters: Parameters) -> PGresult:
        self._pgconn.send_query_params(sql.encode(), parameters)
        return self._reply()

    def _pooled(self, sql: str, parameters: Parameters) -> PGresult:
        if self._pgconn.transaction_status != _IDLE:
            return self._unnamed(sql, parameters)
        opening = [(_BEGIN, None), (self._settings, None)]
        if sql == tuning.BEGIN:
            return _checked(self._in_one_trip(opening))[0]
        try:
            return _checked(self._in_one_trip([*opening, (sql.encode(), parameters), (b"COMMIT", None)]))[2]
        except psycopg.Error as error:
            # A session that began in a read-only spell stays read-only. A pooler drops it if we leave it unfinished.
            if error.sqlstate and error.sqlstate != errors.READ_ONLY:
                with suppress(psycopg.Error):
                    self._unnamed("ROLLBACK", None)
            raise

    def _in_one_trip(self, statements: Sequence[tuple[bytes, Parameters]]) -> list[PGresult]:
        pgconn = self._pgconn
        pgconn.enter_pipeline_mode()
        for sql, parameters in statements:
            pgconn.send_query_params(sql, parameters)
        pgconn.pipeline_sync()
        results = self._connection.wait(self._pipeline_results(len(statements)))
        pgconn.exit_pipeline_mode()
        return results

    def _pipeline_results(self, statements: int) -> PQGen[list[PGresult]]:
        yield from generators.send(self._pgconn)
        results: list[PGresult] = []
        for _ in range(statements + 1):  # The last result marks the end of the pipeline.
            results += yield from generators.fetch_many(self._pgconn)
        return results[:-1]

    def _reply(self) -> PGresult:
        return _checked(self._connection.wait(generators.execute(self._pgconn)))[0]

    def close(self) -> None:
        self._connection.close()


def _checked(results: list[PGresult]) -> list[PGresult]:
    for result in results:
        if result.status not in _SUCCESSES:
            error = psycopg.errors.error_from_result(result)
            # An error with no code is libpq's own, so the server may or may not have done what was asked.
            raise error if error.sqlstate else psycopg.OperationalError(str(error))
    return results


def _wrapped(error: psycopg.Error, sql: str | None) -> Exception:
    return DBAPIError.instance(sql, None, error, psycopg.Error, hide_parameters=True)
