"""A process's connections to SQLite: one that writes, and a pool that reads."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from sqlalchemy import URL, Connection, Engine, StaticPool, create_engine, event

from orchestrator.model.errors import Busy
from orchestrator.store.connections import forks
from orchestrator.store.connections.drivers import DirectSqlite
from orchestrator.store.connections.file_lock import turn_to_write
from orchestrator.store.connections.pools import BUSY_SECONDS, READERS, Readers, transaction
from orchestrator.store.sql import Direct


class Sqlite:
    def __init__(self, url: URL) -> None:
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

    def is_same_as(self, connection: Connection) -> bool:
        return os.path.realpath(connection.engine.url.database or "") == self._real_path

    def read(self) -> AbstractContextManager[Connection]:
        return self._held_writer() if self.in_memory else self._readers.connect()

    polling = watching = read

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with (
            self.read() as connection,
            nullcontext() if self.in_memory else transaction(connection.exec_driver_sql, "BEGIN"),
        ):
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._held_writer() as connection, transaction(connection.exec_driver_sql, "BEGIN IMMEDIATE"):
            yield connection

    @contextmanager
    def committing(self, locking: bool) -> Iterator[Direct]:
        with self._held_writer() as connection:
            direct = DirectSqlite(connection)
            with transaction(direct.run, "BEGIN IMMEDIATE"):
                yield direct

    @contextmanager
    def _held_writer(self) -> Iterator[Connection]:
        if not self._lock.acquire(timeout=BUSY_SECONDS):
            raise Busy(f"The database {self.url} is held by a long transaction in this process.")
        try:
            self._writer = self._writer or self._writing.connect()
            with nullcontext() if self.in_memory else turn_to_write(self._real_path, BUSY_SECONDS):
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
    connection.execute("PRAGMA temp_store = MEMORY")  # or each statement of many rows writes a journal file
