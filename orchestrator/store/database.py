"""Connections. A `Database` belongs to one process."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, StaticPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from orchestrator.model.errors import Busy, DefinitionError, SettingsError, Unavailable
from orchestrator.settings import redact
from orchestrator.store import forks, schema, tuning
from orchestrator.store.direct import DirectSqlite, Session
from orchestrator.store.sql import Direct, Runner
from orchestrator.store.turns import turn_to_write

BUSY_SECONDS = 5
READERS = 8
READER_WAIT_SECONDS = 0.1
_CONTENDED = {"55P03", "40P01", "40001"}  # lock timeout, deadlock, serialization failure
_UNWRITABLE = {"25006", "25P03"}  # a standby; ended for idling in a transaction


class Database:
    def __init__(self, url: str, patience: float = 10) -> None:
        """A transaction of ours that idles for `patience` seconds is ended, so a frozen process frees its locks."""
        try:
            self.url = make_url(url)
        except (ArgumentError, ValueError):
            raise SettingsError(f"The database URL {redact(url)!r} is malformed.", "database_url") from None
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.in_memory = self.is_sqlite and self.url.database in (None, "", ":memory:")
        self._checked = False
        self._lock = threading.RLock()  # SQLite has one writer connection
        self._session: Connection | None = None
        self._free_readers = threading.Semaphore(READERS)
        if self.is_sqlite:
            if not self.in_memory:
                self.url = self.url.set(database=os.path.abspath(self.url.database or ""))
                self._real_path = os.path.realpath(self.url.database or "")
            self._writer = self._sqlite(poolclass=StaticPool)
            self._readers = self._writer if self.in_memory else self._sqlite(pool_size=READERS, max_overflow=-1)
            if not self.in_memory:
                forks.close_first(self)
        else:
            pooled = partial(self._postgresql, pool_timeout=10)
            self._writer = pooled(pool_size=16, max_overflow=16, pool_pre_ping=True)
            self._readers = pooled(pool_size=READERS, max_overflow=24, pool_pre_ping=True, isolation_level="AUTOCOMMIT")
            self._polling = pooled(pool_size=4, max_overflow=4, isolation_level="AUTOCOMMIT")
            unpooled = self._postgresql(poolclass=NullPool, isolation_level="AUTOCOMMIT")
            self._committer, self._watcher = Session(unpooled, self._is_outage), Session(unpooled, self._is_outage)
            for engine in (self._polling, unpooled):
                event.listen(engine, "connect", lambda connection, _: tuning.tune_session(connection, patience))

    def __str__(self) -> str:
        return redact(self.url.render_as_string(hide_password=True))

    def is_same_as(self, connection: Connection) -> bool:
        url = connection.engine.url
        if self.is_sqlite:
            return os.path.realpath(url.database or "") == os.path.realpath(self.url.database or "-")
        return connection.dialect.name == "postgresql" and url.database == self.url.database

    def _sqlite(self, **options: Any) -> Engine:
        arguments = {"check_same_thread": False, "timeout": BUSY_SECONDS}
        engine = create_engine(
            self.url, connect_args=arguments, isolation_level="AUTOCOMMIT", hide_parameters=True, **options
        )
        event.listen(engine, "connect", lambda connection, _: tuning.tune_sqlite(connection))
        return engine

    def _postgresql(self, **options: Any) -> Engine:
        defaults = {"connect_timeout": "3", "tcp_user_timeout": "10000", "application_name": "orchestrator"}
        url = self.url.set(drivername="postgresql+psycopg", query={**defaults, **self.url.query})
        return create_engine(url, hide_parameters=True, **options)

    @contextmanager
    def _guarded(self, check: bool = True) -> Iterator[None]:
        try:
            with forks.held_off if self.is_sqlite else nullcontext():
                if check and not self._checked:
                    schema.require(self)
                    self._checked = True
                yield
        except (DBAPIError, PoolTimeout) as error:
            raise self.explain(error) or error from None

    def explain(self, error: DBAPIError | PoolTimeout) -> Unavailable | None:
        """The refusal to give users, unless the error is a fault of the statement itself."""
        if isinstance(error, PoolTimeout):
            return Busy(f"Every connection to the database {self} is in use.")
        code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "sqlite_errorname", "") or ""
        cause = redact(str(error.orig).strip().partition("\n")[0])
        if code in _CONTENDED or code.startswith("SQLITE_BUSY"):
            return Busy(f"The database {self} is locked by another transaction: {cause}")
        down = isinstance(error, OperationalError | InterfaceError) and not code.startswith(("54", "SQLITE_ERROR"))
        if down or error.connection_invalidated or code in _UNWRITABLE or code == "SQLITE_NOTADB":
            return Unavailable(f"The database {self} is unavailable: {cause}")
        return None

    def _is_outage(self, error: DBAPIError) -> bool:
        return type(self.explain(error)) is Unavailable

    @contextmanager
    def read(self, check: bool = True) -> Iterator[Connection]:
        """A connection for reads that need not agree with each other."""
        with self._guarded(check):
            if self.in_memory:
                with self._sqlite_writer() as connection:
                    yield connection
                return
            # A connection beyond the pool's lasts for one read, and costs far more than a quick read does.
            pooled = self._free_readers.acquire(timeout=READER_WAIT_SECONDS)
            try:
                with self._readers.connect() as connection:
                    yield connection
            finally:
                if pooled:
                    self._free_readers.release()

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A connection whose reads all see the same moment."""
        with self.read() as connection:
            if self.in_memory:
                yield connection
            else:
                begin = "BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ"
                with transaction(connection.exec_driver_sql, begin):
                    yield connection

    @contextmanager
    def write(self, check: bool = True) -> Iterator[Connection]:
        """A transaction, committed if the block ends without an error."""
        with self._guarded(check):
            if self.is_sqlite:
                with self._sqlite_writer() as connection, transaction(connection.exec_driver_sql, "BEGIN IMMEDIATE"):
                    yield connection
            else:
                with self._writer.begin() as connection:
                    yield connection

    @contextmanager
    def committing(self, locking: bool) -> Iterator[Direct]:
        """The committer's connection. On PostgreSQL each statement commits by itself, unless it is to lock first."""
        with self._guarded():
            if self.is_sqlite:
                with self._sqlite_writer() as connection:
                    writer = DirectSqlite(connection)
                    with transaction(writer.run, "BEGIN IMMEDIATE"):
                        yield writer
            else:
                with self._committer.held() as session, transaction(session.run, "BEGIN") if locking else nullcontext():
                    yield session

    @contextmanager
    def watching(self) -> Iterator[Runner]:
        """Like `polling`, for the reads that every run waits for. Threads take turns on it."""
        if self.is_sqlite:
            with self.read() as connection:
                yield connection
        else:
            with self._guarded(), self._watcher.held() as session:
                yield session

    @contextmanager
    def polling(self) -> Iterator[Connection]:
        """Like `read`, for the engine's own loops: cheaper, but the first use after a restart fails."""
        if self.is_sqlite:
            with self.read() as connection:
                yield connection
        else:
            with self._guarded(), self._polling.connect() as connection:
                yield connection

    @contextmanager
    def _sqlite_writer(self) -> Iterator[Connection]:
        if not self._lock.acquire(timeout=BUSY_SECONDS):
            raise Busy(f"The database {self} is held by a long transaction in this process.")
        try:
            self._session = self._session or self._writer.connect()
            with nullcontext() if self.in_memory else turn_to_write(self._real_path, BUSY_SECONDS):
                yield self._session
        finally:
            self._lock.release()

    def close(self) -> None:
        if not self.is_sqlite:
            self._committer.close(BUSY_SECONDS)
            self._watcher.close(BUSY_SECONDS)
            for engine in (self._writer, self._readers, self._polling):
                engine.dispose()
        elif self._lock.acquire(timeout=BUSY_SECONDS):
            try:
                if self._session is not None:
                    self._session.close()
                    self._session = None
                self._readers.dispose()
                self._writer.dispose()
            finally:
                self._lock.release()


@contextmanager
def transaction(execute: Callable[[str], object], begin: str) -> Iterator[None]:
    """A transaction on a connection that otherwise commits each statement."""
    execute(begin)
    try:
        yield
        execute("COMMIT")
    except BaseException:
        # The connection may be lost, and SQLite has already rolled back after some errors.
        with suppress(SQLAlchemyError):
            execute("ROLLBACK")
        raise


@contextmanager
def kept_open(connection: Connection) -> Iterator[None]:
    """Refuse a commit or rollback by the code that borrows the connection."""

    def refuse() -> None:
        raise DefinitionError("A transactional task must not commit, roll back or close its connection.")

    names = ("commit", "rollback", "close")
    vars(connection).update(dict.fromkeys(names, refuse))
    try:
        yield
    finally:
        for name in names:
            del vars(connection)[name]
