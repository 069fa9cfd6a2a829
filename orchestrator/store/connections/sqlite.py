"""A process's connections to SQLite: one that writes, and a pool that reads."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from sqlalchemy import URL, Connection, Engine, StaticPool, create_engine, event
from sqlalchemy.exc import DBAPIError

from orchestrator.model.errors import Busy, SettingsError
from orchestrator.store.connections import forks
from orchestrator.store.connections.file_lock import lock_for_writing
from orchestrator.store.connections.readers import READERS, Readers
from orchestrator.store.connections.transactions import transaction
from orchestrator.store.sql import Link, Rows, Values

OLDEST_VERSION = (3, 35)  # It brought RETURNING and DROP COLUMN.
BUSY_SECONDS = 5
STEPS_BETWEEN_CHECKS = 200_000


class SqliteLink:
    """A `Link` that goes straight to the driver. Its errors come as SQLAlchemy's."""

    schema: str | None = None

    def __init__(self, connection: Connection) -> None:
        self.dialect = connection.dialect
        self._driver: Any = connection.connection.driver_connection

    def run(self, sql: str, values: Values = ()) -> Rows:
        try:
            rows: Rows = self._driver.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise DBAPIError.instance(sql, None, error, sqlite3.Error, hide_parameters=True) from error
        return rows


class Sqlite:
    def __init__(self, url: URL) -> None:
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise SettingsError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and 3.35 or later is needed. Use a newer build of "
                "Python, or set ORCHESTRATOR_DATABASE_URL to a PostgreSQL database.",
                "database_url",
            )
        self.in_memory = url.database in (None, "", ":memory:")
        self.url = url if self.in_memory else url.set(database=os.path.abspath(url.database or ""))
        self._real_path = os.path.realpath(self.url.database or "-")
        self._lock = threading.RLock()
        self._writer: Connection | None = None
        self._writing = self._engine(poolclass=StaticPool)
        self._reading = self._writing if self.in_memory else self._engine(pool_size=READERS, max_overflow=-1)
        self._readers = Readers(self._reading)
        if not self.in_memory:
            forks.close_first(self)

    def _engine(self, **options: Any) -> Engine:
        arguments = {"check_same_thread": False, "timeout": BUSY_SECONDS}
        engine = create_engine(
            self.url, connect_args=arguments, isolation_level="AUTOCOMMIT", hide_parameters=True, **options
        )
        event.listen(engine, "connect", _tune)
        return engine

    @contextmanager
    def read(self, seconds: float, snapshot: bool) -> Iterator[Connection]:
        if self.in_memory:
            with self._the_writer() as connection:
                yield connection
            return
        with (
            forks.gate,
            self._readers.connect() as connection,
            transaction(connection.exec_driver_sql, "BEGIN") if snapshot else nullcontext(),
        ):
            deadline = time.monotonic() + seconds
            driver: Any = connection.connection.driver_connection
            driver.set_progress_handler(lambda: time.monotonic() > deadline, STEPS_BETWEEN_CHECKS)
            try:
                yield connection
            finally:
                with suppress(sqlite3.ProgrammingError):  # An error may have closed the connection.
                    driver.set_progress_handler(None, 0)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._the_writer() as connection, transaction(connection.exec_driver_sql, "BEGIN IMMEDIATE"):
            yield connection

    lend = write

    @contextmanager
    def direct(self, writes: bool, locks: bool) -> Iterator[Link]:
        if writes:
            with self._the_writer() as connection:
                link = SqliteLink(connection)
                with transaction(link.run, "BEGIN IMMEDIATE"):
                    yield link
        else:
            with forks.gate, self._the_writer() if self.in_memory else self._readers.connect() as connection:
                yield SqliteLink(connection)

    @contextmanager
    def _the_writer(self) -> Iterator[Connection]:
        with forks.gate:
            if not self._lock.acquire(timeout=BUSY_SECONDS):
                raise Busy(f"The database {self.url} is held by a long transaction in this process.")
            try:
                self._writer = self._writer or self._writing.connect()
                with nullcontext() if self.in_memory else lock_for_writing(self._real_path, BUSY_SECONDS):
                    yield self._writer
            finally:
                self._lock.release()

    def close(self) -> None:
        if self._lock.acquire(timeout=BUSY_SECONDS):
            try:
                if self._writer is not None:
                    self._writer.close()
                    self._writer = None
                self._reading.dispose()
                self._writing.dispose()
            finally:
                self._lock.release()


def _tune(connection: sqlite3.Connection, _: object) -> None:
    # Switching a new file to WAL ignores the busy timeout. Whoever holds the lock is making the same switch.
    with suppress(sqlite3.OperationalError):
        connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # On macOS, a plain fsync leaves the data in the drive's cache.
    connection.execute("PRAGMA temp_store = MEMORY")  # Otherwise each statement of many rows writes a journal file.
