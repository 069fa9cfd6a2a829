"""Connections. A `Database` belongs to one process."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from sqlalchemy import Connection, Engine, StaticPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from orchestrator.model.errors import DefinitionError, SettingsError, Unavailable
from orchestrator.settings import redact
from orchestrator.store import forks, schema

BUSY_SECONDS = 5
_CONTENDED = {"55P03", "40P01", "40001"}  # lock timeout, deadlock, serialization failure
_UNWRITABLE = {"25006", "25P03"}  # a standby; ended for idling in a transaction


class Busy(Unavailable):
    """Another transaction holds what this one needs. Nothing was written."""


class Database:
    def __init__(self, url: str, patience: float = 10) -> None:
        """A transaction of ours that idles for `patience` seconds is ended, so a frozen process frees its locks."""
        try:
            self.url = make_url(url)
        except (ArgumentError, ValueError):
            raise SettingsError(f"The database URL {redact(url)!r} is malformed.", "database_url") from None
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.in_memory = self.is_sqlite and self.url.database in (None, "", ":memory:")
        self._patience = patience
        self._checked = False
        self._lock = threading.RLock()  # SQLite has one writer connection
        self._session: Connection | None = None
        if self.is_sqlite:
            if not self.in_memory:
                self.url = self.url.set(database=os.path.abspath(self.url.database or ""))
            self._writer = self._sqlite(poolclass=StaticPool)
            self._readers = self._writer if self.in_memory else self._sqlite(pool_size=4, max_overflow=-1)
            if not self.in_memory:
                forks.close_first(self)
        else:
            self._writer = self._readers = self._postgresql(pool_size=4, max_overflow=28, pool_pre_ping=True)
            self._sessions = self._postgresql(pool_size=4, max_overflow=4, isolation_level="AUTOCOMMIT")
            event.listen(self._sessions, "connect", self._tune_session)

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
        event.listen(engine, "connect", _tune_sqlite)
        return engine

    def _postgresql(self, **options: Any) -> Engine:
        defaults = {"connect_timeout": "3", "tcp_user_timeout": "10000", "application_name": "orchestrator"}
        url = self.url.set(drivername="postgresql+psycopg", query={**defaults, **self.url.query})
        return create_engine(url, hide_parameters=True, pool_timeout=10, **options)

    def _tune_session(self, connection: Any, _: object) -> None:
        # These statements all go by key. A plan made while the tables were empty must not scan them later.
        connection.execute(
            "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;"
            "SET enable_bitmapscan = off; SET plan_cache_mode = force_generic_plan; SET lock_timeout = 200;"
            f"SET idle_in_transaction_session_timeout = {int(self._patience * 1000)};"
            # The default compression takes most of the time that a large payload costs.
            "SELECT set_config(name, 'lz4', false) FROM pg_settings "
            "WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
        )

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

    @contextmanager
    def read(self, check: bool = True) -> Iterator[Connection]:
        """A connection for reads that need not agree with each other."""
        with self._guarded(check):
            if self.in_memory:
                with self._sqlite_writer() as connection:
                    yield connection
                return
            with self._readers.connect() as connection:
                yield (connection if self.is_sqlite else connection.execution_options(isolation_level="AUTOCOMMIT"))

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A connection whose reads all see the same moment."""
        with self.read() as connection:
            if self.in_memory:
                yield connection
            else:
                with transaction(connection, "BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ"):
                    yield connection

    @contextmanager
    def write(self, check: bool = True) -> Iterator[Connection]:
        """A transaction, committed if the block ends without an error."""
        with self._guarded(check):
            if self.is_sqlite:
                with self._sqlite_writer() as connection, transaction(connection, "BEGIN IMMEDIATE"):
                    yield connection
            else:
                with self._writer.begin() as connection:
                    yield connection

    @contextmanager
    def committing(self, locking: bool) -> Iterator[Connection]:
        """The committer's own connection. Unless it is to take locks first, each statement commits by itself."""
        if self.is_sqlite:
            with self.write() as connection:
                yield connection
            return
        with self._guarded(), self._lock:
            if self._session is None or self._session.invalidated:
                self._close_session()
                self._session = self._sessions.connect()
            if locking:
                with transaction(self._session, "BEGIN"):
                    yield self._session
            else:
                yield self._session

    @contextmanager
    def polling(self) -> Iterator[Connection]:
        """Like `read`, for the engine's own loops: cheaper, but the first use after a restart fails."""
        if self.is_sqlite:
            with self.read() as connection:
                yield connection
        else:
            with self._guarded(), self._sessions.connect() as connection:
                yield connection

    @contextmanager
    def _sqlite_writer(self) -> Iterator[Connection]:
        if not self._lock.acquire(timeout=BUSY_SECONDS):
            raise Busy(f"The database {self} is held by a long transaction in this process.")
        try:
            self._session = self._session or self._writer.connect()
            with self._turn():
                yield self._session
        finally:
            self._lock.release()

    def _turn(self) -> AbstractContextManager[object]:
        """Older SQLite can corrupt a file if one process commits while another checkpoints, as a commit may."""
        if self.in_memory or sqlite3.sqlite_version_info >= (3, 51, 3):
            return nullcontext()
        return turn(f"{os.path.realpath(self.url.database or '')}-lock", BUSY_SECONDS)

    def _close_session(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def close(self) -> None:
        if self._lock.acquire(timeout=BUSY_SECONDS):
            try:
                self._close_session()
                for engine in (self._readers, self._writer) if self.is_sqlite else (self._readers, self._sessions):
                    engine.dispose()
            finally:
                self._lock.release()


@contextmanager
def turn(path: str, timeout: float) -> Iterator[None]:
    """Hold a lock file. Not with the filelock package, whose own fork hook deadlocks with `forks`."""
    deadline = time.monotonic() + timeout
    try:
        file = open(path, "ab", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise Unavailable(f"The database is unavailable: {error}") from None
    with file:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise Busy(f"A long transaction in another process holds {path}.")
            time.sleep(0.001)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would not be enough if a handler has forked


@contextmanager
def transaction(connection: Connection, begin: str) -> Iterator[None]:
    """A transaction on a connection that otherwise commits each statement."""
    connection.exec_driver_sql(begin)
    try:
        yield
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        if not connection.invalidated:
            with suppress(DBAPIError):  # SQLite has already rolled back after some errors
                connection.exec_driver_sql("ROLLBACK")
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


def _tune_sqlite(connection: sqlite3.Connection, _: object) -> None:
    # Switching a new file to WAL ignores the busy timeout. Whoever holds the lock is making the same switch.
    with suppress(sqlite3.OperationalError):
        connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
