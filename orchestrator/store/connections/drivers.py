"""Connections that hand `Prepared` statements straight to the driver.

Between two short statements, SQLAlchemy's and psycopg's cursors take as long as the database does.
Errors still come as SQLAlchemy's.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Dialect, Engine
from sqlalchemy.exc import DBAPIError

from orchestrator.store.sql import Rows


def _wrapped(error: Exception, sql: str, base: type[Exception]) -> Exception:
    return DBAPIError.instance(sql, None, error, base, hide_parameters=True)


class DirectSqlite:
    def __init__(self, connection: Connection) -> None:
        self.dialect = connection.dialect
        self._driver: Any = connection.connection.driver_connection

    def run(self, sql: str, values: Sequence[object] = ()) -> Rows:
        try:
            rows: Rows = self._driver.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise _wrapped(error, sql, sqlite3.Error) from error
        return rows


class DirectPostgresql:
    """Each statement waits inside libpq, where Ctrl-C cannot reach it, so this is for the engine's own threads."""

    def __init__(self, engine: Engine) -> None:
        self.dialect: Dialect = type(engine.dialect)(paramstyle="numeric_dollar")  # type: ignore[call-arg]
        self._psycopg = engine.dialect.loaded_dbapi  # slow to import, and not needed with SQLite
        self._connection = engine.connect()
        self._driver: Any = self._connection.connection.driver_connection
        self._adapter = self._psycopg.adapt.Transformer(self._driver)
        self._names: dict[str, bytes] = {}

    def run(self, sql: str, values: Sequence[object] = ()) -> Rows:
        try:
            name = self._names.get(sql) or self._prepare(sql)
            parameters = self._adapter.dump_sequence(values, [self._psycopg.adapt.PyFormat.TEXT] * len(values))
            result = self._checked(self._driver.pgconn.exec_prepared(name, parameters))
        except self._psycopg.Error as error:
            raise _wrapped(error, sql, self._psycopg.Error) from error
        self._adapter.set_pgresult(result)
        rows: Rows = self._adapter.load_rows(0, result.ntuples, tuple)
        return rows

    def _prepare(self, sql: str) -> bytes:
        name = b"orchestrator_%d" % len(self._names)
        self._checked(self._driver.pgconn.prepare(name, sql.encode()))
        self._names[sql] = name
        return name

    def _checked(self, result: Any) -> Any:
        status = self._psycopg.pq.ExecStatus
        if result.status in (status.TUPLES_OK, status.COMMAND_OK):
            return result
        error = self._psycopg.errors.error_from_result(result, self._driver.info.encoding)
        # An error with no code is libpq's own, so the server may or may not have done what was asked.
        raise error if error.sqlstate else self._psycopg.OperationalError(str(error))

    def close(self) -> None:
        self._connection.invalidate()


class Session:
    """A connection that threads take turns on. It is made when it is first needed, and again after an outage."""

    def __init__(self, engine: Engine, is_outage: Callable[[DBAPIError], bool]) -> None:
        self._engine, self._is_outage = engine, is_outage
        self._lock = threading.Lock()
        self._direct: DirectPostgresql | None = None

    @contextmanager
    def held(self) -> Iterator[DirectPostgresql]:
        with self._lock:
            self._direct = self._direct or DirectPostgresql(self._engine)
            try:
                yield self._direct
            except BaseException as error:
                interrupted = not isinstance(error, Exception)  # it may have left a transaction open
                if interrupted or (isinstance(error, DBAPIError) and self._is_outage(error)):
                    self._disconnect()
                raise

    def _disconnect(self) -> None:
        direct, self._direct = self._direct, None
        if direct:
            direct.close()

    def close(self, timeout: float) -> None:
        """One that is still waiting for the database is left open: libpq must not be freed under it."""
        if self._lock.acquire(timeout=timeout):
            try:
                self._disconnect()
            finally:
                self._lock.release()
