"""A process's connections to PostgreSQL: a pool of SQLAlchemy's, and a few links for the statements of every step."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.engine import ExceptionContext

from orchestrator.model.errors import Busy, SettingsError
from orchestrator.store.connections import errors, tuning, urls
from orchestrator.store.connections.libpq import LibpqLink
from orchestrator.store.connections.readers import READERS, Readers
from orchestrator.store.connections.transactions import transaction
from orchestrator.store.connections.watched import Server
from orchestrator.store.sql import Link

POOL_SECONDS = 10
IDLE_LINKS = 5  # Two of them are opened only by a process that moves large payloads.
# SQL_ASCII converts nothing, so it gives back the UTF-8 that it was given.
_ENCODINGS = ("UTF8", "SQL_ASCII")


class Postgresql:
    in_memory = False

    def __init__(self, url: URL, lease_seconds: float, schema: str | None) -> None:
        self.url, self.schema = url, schema
        self._idle_seconds = max(lease_seconds, 10)
        self._pool = create_engine(
            urls.for_psycopg(url),
            creator=self._connect,
            hide_parameters=True,
            pool_size=READERS,
            max_overflow=24,
            pool_timeout=POOL_SECONDS,
            pool_pre_ping=True,
        )
        event.listen(self._pool, "handle_error", drop_read_only_sessions)
        dialect = self._pool.dialect
        self.server = Server(dict(dialect.create_connect_args(self._pool.url)[1]), min(max(lease_seconds / 5, 0.5), 3))
        self._in_schema = self._pool.execution_options(schema_translate_map={None: schema}) if schema else self._pool
        self._readers = Readers(self._in_schema)
        self._link_dialect = type(dialect)(paramstyle="numeric_dollar")  # type: ignore[call-arg]
        self._idle_links: list[LibpqLink] = []
        self._reading_directly = threading.RLock()

    def _connect(self) -> Any:
        connection = self.server.connect()
        if (encoding := connection.info.parameter_status("server_encoding")) not in _ENCODINGS:
            connection.close()
            raise SettingsError(
                f"The database {self.url.database} has the encoding {encoding}, which cannot store all text. Use one "
                "made with `CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0`. pg_dump can move runs to it.",
                "database_url",
            )
        connection.autocommit = False
        return connection

    @contextmanager
    def read(self, seconds: float, snapshot: bool) -> Iterator[Connection]:
        deadline = time.monotonic() + seconds
        with self._readers.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            driver: Any = connection.connection.driver_connection
            driver.deadline = deadline
            try:
                if snapshot:
                    with transaction(connection.exec_driver_sql, tuning.BEGIN_SNAPSHOT):
                        yield connection
                else:
                    yield connection
            finally:
                driver.deadline = None

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._in_schema.begin() as connection:
            connection.exec_driver_sql(tuning.FOR_WRITES)
            yield connection

    @contextmanager
    def lend(self) -> Iterator[Connection]:
        with self._pool.begin() as connection:
            driver: Any = connection.connection.driver_connection
            driver.patient = True  # Slow tasks may be the very reason why there is no connection free.
            try:
                yield connection
            finally:
                driver.patient = False

    @contextmanager
    def direct(self, writes: bool, locks: bool) -> Iterator[Link]:
        # Reads are short, so they share one link. A commit never waits for them, or for another commit.
        if not writes and not self._reading_directly.acquire(timeout=POOL_SECONDS):
            raise Busy("An earlier read is still waiting for the database.")
        idle, link = self._idle_links, None
        try:
            link = self._take(idle)
            if locks:
                with transaction(link.run, tuning.BEGIN):
                    yield link
            else:
                yield link
        finally:
            if not writes:
                self._reading_directly.release()
            if link:
                self._give_back(link, idle)

    def _take(self, idle: list[LibpqLink]) -> LibpqLink:
        try:
            return idle.pop()
        except IndexError:
            return LibpqLink(self.server, self._link_dialect, self.schema, self._idle_seconds)

    def _give_back(self, link: LibpqLink, idle: list[LibpqLink]) -> None:
        if not link.is_ready:
            link.close()
            self.close()  # Whatever ended this connection has most likely ended the others too.
        elif idle is self._idle_links and len(idle) < IDLE_LINKS:
            idle.append(link)
        else:
            link.close()

    def close(self) -> None:
        """Connections that are in use are closed when they are given back."""
        idle, self._idle_links = self._idle_links, []
        with suppress(IndexError):
            while True:
                idle.pop().close()
        self._pool.dispose()


def drop_read_only_sessions(context: ExceptionContext) -> None:
    """A session on a demoted primary, or one that began in a read-only spell, never becomes writable again."""
    if errors.code_of(context.original_exception) == errors.READ_ONLY:
        context.is_disconnect = True
