"""The async connections that transactional async tasks write through. They belong to the worker's event loop."""

import sqlite3
import threading
import weakref
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from sqlalchemy import URL, Connection, NullPool, event
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from orchestrator.model.errors import DefinitionError
from orchestrator.store.connections import urls
from orchestrator.store.connections.transactions import MUST_STAY_OPEN, kept_open
from orchestrator.store.connections.watched import Server

CONNECTIONS = 16


class AsyncPool:
    """Connections to PostgreSQL. A task that finds none free waits for one, and holds no thread meanwhile."""

    def __init__(self, url: URL, server: Server) -> None:
        from orchestrator.store.connections.postgresql import drop_read_only_sessions

        self._engine = create_async_engine(
            urls.for_psycopg(url),
            async_creator=server.connect_async,
            hide_parameters=True,
            pool_size=CONNECTIONS,
            max_overflow=0,
            pool_timeout=None,
            pool_pre_ping=True,
        )
        self._drivers: weakref.WeakSet[Any] = weakref.WeakSet()
        event.listen(self._engine.sync_engine, "handle_error", drop_read_only_sessions)
        event.listen(self._engine.sync_engine, "connect", lambda made, _: self._drivers.add(made.driver_connection))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[AsyncConnection]:
        async with self._engine.begin() as connection:
            assert connection.sync_connection
            with kept_open(connection.sync_connection):
                yield connection

    def close(self) -> None:
        """The event loop has stopped, so the sockets are closed without it."""
        for driver in list(self._drivers):
            driver.pgconn.finish()


class AsyncViews:
    """Gives async connections that write in an open transaction of SQLite's one writer."""

    def __init__(self) -> None:
        self._next: _Loan | None = None
        self._engine = create_async_engine(
            "sqlite+aiosqlite://", async_creator=self._connect, poolclass=NullPool, hide_parameters=True
        )

    async def _connect(self) -> Any:
        import aiosqlite

        loan: Any = self._next
        return await aiosqlite.Connection(lambda: loan, iter_chunk_size=64)

    @asynccontextmanager
    async def of(self, writer: Connection) -> AsyncIterator[AsyncConnection]:
        self._next = loan = _Loan(writer.connection.driver_connection)
        async with self._engine.begin() as connection:
            assert connection.sync_connection
            loan.is_in_use = True
            try:
                with kept_open(connection.sync_connection):
                    yield connection
            finally:
                loan.end()


class _Loan:
    """It stands for the writer's connection, and leaves the end of the transaction to the writer."""

    def __init__(self, driver: Any) -> None:
        self._driver, self._lock = driver, threading.Lock()
        self.is_in_use = self._has_ended = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def cursor(self) -> sqlite3.Cursor:
        cursor = _Cursor(self._driver)
        cursor.guarded = self._guarded
        return cursor

    def _guarded(self, run: Callable[..., Any], *arguments: Any) -> Any:
        """A canceled task may leave a statement queued. After the rollback, that would commit by itself."""
        with self._lock:
            if self._has_ended:
                raise sqlite3.ProgrammingError("The task's transaction has ended.")
            return run(*arguments)

    def end(self) -> None:
        if not self._lock.acquire(blocking=False):
            self._driver.interrupt()
            self._lock.acquire()
        self.is_in_use, self._has_ended = False, True
        self._lock.release()

    def commit(self) -> None:
        if self.is_in_use:
            raise DefinitionError(MUST_STAY_OPEN)

    rollback = commit

    def close(self) -> None:
        pass


class _Cursor(sqlite3.Cursor):
    guarded: Callable[..., Any]

    def execute(self, *arguments: Any) -> Any:
        return self.guarded(super().execute, *arguments)

    def executemany(self, *arguments: Any) -> Any:
        return self.guarded(super().executemany, *arguments)
