"""A process's way to the database: connections for each purpose, and errors that users can act on."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

from sqlalchemy import Connection, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from orchestrator.model.errors import Busy, SettingsError, Unavailable
from orchestrator.settings import redact
from orchestrator.store.connections import forks
from orchestrator.store.connections.postgresql import Postgresql
from orchestrator.store.connections.sqlite import Sqlite
from orchestrator.store.migrations import schema
from orchestrator.store.sql import Direct, Runner

Held = TypeVar("Held")

_CONTENDED = {"55P03", "40P01", "40001"}  # lock timeout, deadlock, serialization failure
_UNWRITABLE = {"25006", "25P03"}  # a standby; ended for idling in a transaction


class Database:
    def __init__(self, url: str, patience: float = 10) -> None:
        """A transaction of ours that idles for `patience` seconds is ended, so a frozen process frees its locks."""
        try:
            parsed = make_url(url)
        except (ArgumentError, ValueError):
            raise SettingsError(f"The database URL {redact(url)!r} is malformed.", "database_url") from None
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        self._connections = Sqlite(parsed) if self.is_sqlite else Postgresql(parsed, patience, self._is_outage)
        self.url, self.in_memory = self._connections.url, self._connections.in_memory
        self._checked = False

    def __str__(self) -> str:
        return redact(self.url.render_as_string(hide_password=True))

    def is_same_as(self, connection: Connection) -> bool:
        return self._connections.is_same_as(connection)

    def read(self, check: bool = True) -> AbstractContextManager[Connection]:
        """A connection for reads that need not agree with each other."""
        return self._guarded(self._connections.read(), check)

    def snapshot(self) -> AbstractContextManager[Connection]:
        """A connection whose reads all see the same moment."""
        return self._guarded(self._connections.snapshot())

    def polling(self) -> AbstractContextManager[Connection]:
        """Like `read`, for the engine's own loops: cheaper, but the first use after a restart fails."""
        return self._guarded(self._connections.polling())

    def watching(self) -> AbstractContextManager[Runner]:
        """Like `polling`, for the `Prepared` reads that every run waits for."""
        return self._guarded(self._connections.watching())

    def write(self, check: bool = True) -> AbstractContextManager[Connection]:
        """A transaction, committed if the block ends without an error."""
        return self._guarded(self._connections.write(), check)

    def committing(self, locking: bool) -> AbstractContextManager[Direct]:
        """The committer's connection. On PostgreSQL each statement commits by itself, unless it is to lock first."""
        return self._guarded(self._connections.committing(locking))

    def close(self) -> None:
        self._connections.close()

    @contextmanager
    def _guarded(self, connecting: AbstractContextManager[Held], check: bool = True) -> Iterator[Held]:
        try:
            with forks.held_off if self.is_sqlite else nullcontext():
                if check and not self._checked:
                    schema.require(self)
                    self._checked = True
                with connecting as connection:
                    yield connection
        except (DBAPIError, PoolTimeout) as error:
            raise self._explain(error) or error from None

    def _explain(self, error: DBAPIError | PoolTimeout) -> Unavailable | None:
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
        return type(self._explain(error)) is Unavailable
