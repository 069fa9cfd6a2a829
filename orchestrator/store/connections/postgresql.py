"""A process's connections to PostgreSQL."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event
from sqlalchemy.exc import DBAPIError

from orchestrator.store.connections.drivers import Session
from orchestrator.store.connections.pools import BUSY_SECONDS, READERS, Readers, transaction
from orchestrator.store.connections.tuning import tune_session
from orchestrator.store.sql import Direct, Runner

POOL_SECONDS = 10
_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "10000", "application_name": "orchestrator"}


class Postgresql:
    in_memory = False

    def __init__(self, url: URL, patience: float, is_outage: Callable[[DBAPIError], bool]) -> None:
        self.url = url
        self._pool = self._engine(pool_size=READERS, max_overflow=24, pool_timeout=POOL_SECONDS, pool_pre_ping=True)
        self._readers = Readers(self._pool)
        self._polling = self._tuned_engine(patience, pool_size=2, max_overflow=4, pool_timeout=POOL_SECONDS)
        unpooled = self._tuned_engine(patience, poolclass=NullPool)
        self._committer, self._watcher = Session(unpooled, is_outage), Session(unpooled, is_outage)

    def _engine(self, **options: Any) -> Engine:
        url = self.url.set(drivername="postgresql+psycopg", query={**_DEFAULTS, **self.url.query})
        return create_engine(url, hide_parameters=True, **options)

    def _tuned_engine(self, patience: float, **options: Any) -> Engine:
        engine = self._engine(isolation_level="AUTOCOMMIT", **options)
        event.listen(engine, "connect", lambda connection, _: tune_session(connection, patience))
        return engine

    def is_same_as(self, connection: Connection) -> bool:
        return connection.dialect.name == "postgresql" and connection.engine.url.database == self.url.database

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._readers.connect() as connection:
            yield connection.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with (
            self.read() as connection,
            transaction(connection.exec_driver_sql, "BEGIN ISOLATION LEVEL REPEATABLE READ"),
        ):
            yield connection

    @contextmanager
    def polling(self) -> Iterator[Connection]:
        with self._polling.connect() as connection:
            yield connection

    def watching(self) -> AbstractContextManager[Runner]:
        # The prefork and solo pools work on the main thread, which must stay free for signals.
        return self.polling() if threading.current_thread() is threading.main_thread() else self._watcher.held()

    def write(self) -> AbstractContextManager[Connection]:
        return self._pool.begin()

    @contextmanager
    def committing(self, locking: bool) -> Iterator[Direct]:
        with self._committer.held() as session, transaction(session.run, "BEGIN") if locking else nullcontext():
            yield session

    def close(self) -> None:
        self._committer.close(BUSY_SECONDS)
        self._watcher.close(BUSY_SECONDS)
        self._pool.dispose()
        self._polling.dispose()
