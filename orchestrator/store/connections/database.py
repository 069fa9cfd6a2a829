"""A process's way to the database: a connection for each purpose, and errors that users can act on."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from orchestrator.bridge import blocking, is_awaited
from orchestrator.model.errors import Invalid
from orchestrator.settings import redact
from orchestrator.store import identity
from orchestrator.store.connections import borrowed, borrowed_async, errors, urls
from orchestrator.store.connections.sqlite import Sqlite
from orchestrator.store.connections.transactions import kept_open
from orchestrator.store.identity import Identity
from orchestrator.store.migrations import schema
from orchestrator.store.sealing.vault import Vault
from orchestrator.store.sql import Link

if TYPE_CHECKING:
    from orchestrator.store.connections.postgresql import Postgresql
    from orchestrator.store.connections.watched import Server

Taken = TypeVar("Taken")

READ_SECONDS = 60


class Database:
    """Nothing connects until it is needed. The first use checks the tables, unless it passes `check=False`."""

    def __init__(
        self,
        url: str,
        lease_seconds: float = 15,
        schema: str | None = None,
        namespace: str | None = None,
        keys: Sequence[bytes] = (),
    ) -> None:
        """The lease sets how soon a silent connection is given up, and a frozen process's transaction ended.

        A database that belongs to another namespace is refused. With no `namespace`, any will do.
        """
        parsed = urls.parse(url)
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        self.schema = None if self.is_sqlite else schema
        self._connections: Sqlite | Postgresql
        if self.is_sqlite:
            self._connections = Sqlite(parsed)
        else:
            from orchestrator.store.connections import postgresql  # psycopg is slow to import.

            self._connections = postgresql.Postgresql(parsed, lease_seconds, schema)
        self.url, self.in_memory = self._connections.url, self._connections.in_memory
        self._checked = False
        self.vault = Vault(keys, self._check)
        self.namespace = namespace
        self._identity = Identity(identity.new_id(), namespace)  # The check replaces it, unless it is in memory.
        self._location: tuple[object, ...] | None = None

    def __str__(self) -> str:
        url = redact(self.url.render_as_string(hide_password=True))
        return f"{url} (schema {self.schema})" if self.schema else url

    def identity(self) -> Identity:
        self._check()
        return self._identity

    def read(
        self, seconds: float = READ_SECONDS, snapshot: bool = False, check: bool = True
    ) -> AbstractContextManager[Connection]:
        """Return a connection whose statements raise `Busy` after `seconds`.

        In a snapshot, they all see the same moment.
        """
        return self._guarded(self._connections.read(seconds, snapshot), check)

    @property
    def server(self) -> "Server":
        """It is for PostgreSQL only."""
        assert not isinstance(self._connections, Sqlite)
        return self._connections.server

    def write(self, check: bool = True) -> AbstractContextManager[Connection]:
        """Return a transaction of our own, which commits if the block ends without an error."""
        return self._guarded(self._connections.write(), check)

    def direct(self, writes: bool = False, locks: bool = False) -> AbstractContextManager[Link]:
        """Return the quickest way to run `Prepared` statements. Its first use after the server has restarted fails.

        On PostgreSQL each statement commits by itself, unless the block `locks` rows and so needs a transaction.
        """
        return self._guarded(self._connections.direct(writes, locks))

    @contextmanager
    def lend(self) -> Iterator[Connection]:
        """Give a transaction for a user's code, with the isolation level and the time limits of the user's role.

        Only an outage, or having no connection to lend, raises `Unavailable`. Any other error stays as it is.
        """
        with self._guarded(self._connections.lend(), lent=True) as connection, kept_open(connection):
            yield connection

    def adapt(self, connection: object) -> borrowed.Borrowed:
        """Return a link for a connection that `write` or `lend` gave out."""
        if not is_awaited() or isinstance(connection, borrowed.Borrowed):
            return borrowed.adapt(connection, self.schema)
        if link := borrowed_async.adapt(connection, self.schema):
            return link
        raise Invalid(
            "engine.aio needs SQLAlchemy's AsyncSession or AsyncConnection, or an async connection of psycopg, asyncpg "
            f"or aiosqlite, not a {type(connection).__name__}. Give a blocking connection to the engine itself.",
            "connection",
        )

    def borrow(self, connection: object) -> borrowed.Borrowed:
        """Return a link for a caller's connection, which must be to this database."""
        link = self.adapt(connection)
        self._check()
        if not self._is_same_as(link):
            hint = "" if self.is_sqlite or self.schema else " If only its search_path differs, set ORCHESTRATOR_SCHEMA."
            if self.in_memory:
                hint = " In a test, give the engine that connection's database, as in Sandbox(database_url=...)."
            raise Invalid(f"The connection must be to the engine's own database, {self}.{hint}", "connection")
        return link

    def _is_same_as(self, link: Link) -> bool:
        if (link.dialect.name == "sqlite") != self.is_sqlite:
            return False
        theirs = identity.location(link)
        if self.in_memory:
            return not theirs[0]
        if theirs != self._location:  # Ours may be out of date, because a restart or a failover changes it.
            self._locate()
        return theirs == self._location

    @blocking
    def _locate(self) -> None:
        with self.read() as connection:
            self._location = identity.location(self.adapt(connection))

    def close(self) -> None:
        self._connections.close()

    def _check(self) -> None:
        if not self._checked:
            self._check_tables()

    @blocking
    def _check_tables(self) -> None:
        schema.require(self)
        if not self.in_memory:
            self._identity = self._read_identity()
        self._checked = True

    def _read_identity(self) -> Identity:
        with self.read(check=False) as connection:
            found = identity.read(connection)
            self.vault.load(connection)
        if found is None or (found.namespace is None and self.namespace is not None):
            with self.write(check=False) as connection:
                found = identity.complete(connection, self.namespace)
        identity.require_namespace(found, self.namespace, str(self))
        return found

    @contextmanager
    def _guarded(
        self, connecting: AbstractContextManager[Taken], check: bool = True, lent: bool = False
    ) -> Iterator[Taken]:
        if check and not self._checked:
            self._check()
        try:
            with connecting as connection:
                yield connection
        except (DBAPIError, PoolTimeout) as error:
            if lent and not self.is_sqlite and isinstance(error, DBAPIError) and not errors.is_outage(error):
                raise
            raise errors.explain(error, str(self), starting=not self._checked) or error from None
