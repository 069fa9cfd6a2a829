"""One SQLite database in memory, which simulated processes use the way that real ones use PostgreSQL.

There, a first try takes no lock until it saves, so other processes commit between its reads.
"""

import sqlite3
from collections.abc import Callable
from contextlib import contextmanager
from functools import cache

from sqlalchemy import StaticPool, create_engine
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import IntegrityError

from orchestrator.store.sealing.vault import Vault
from orchestrator.store.tables import metadata


@cache
def _database():
    connection = sqlite3.connect(":memory:", isolation_level=None, cached_statements=256)
    metadata.create_all(create_engine("sqlite://", creator=lambda: connection, poolclass=StaticPool))
    return connection


def empty_database():
    connection = _database()
    connection.rollback()
    for table in metadata.tables:
        connection.execute(f"DELETE FROM {table}")
    return connection


class Link:
    """Stands for a process's `Database` and for its connection. The store's own statements run through it."""

    dialect = sqlite.dialect()
    is_sqlite = False
    schema = None
    vault = Vault((), lambda: None)  # Nothing is encrypted.

    def __init__(
        self,
        connection: sqlite3.Connection,
        between_reads: Callable[[], None] = lambda: None,
        at_commit: Callable[[], None] = lambda: None,
    ):
        self._connection, self._between_reads, self._at_commit = connection, between_reads, at_commit

    def run(self, sql, parameters):
        if not self._connection.in_transaction:
            self._between_reads()
            if "given_seen_" in sql or not sql.startswith("SELECT"):  # PostgreSQL checks and writes in one statement
                self._connection.execute("BEGIN")
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.IntegrityError as error:
            raise IntegrityError(sql, None, error) from error

    @contextmanager
    def direct(self, writes=False, locks=False):
        if locks:
            self._connection.execute("BEGIN")
        try:
            yield self
            self._at_commit()
            self._connection.commit()
        finally:
            self._connection.rollback()

    @contextmanager
    def read(self, *args, **options):
        yield self

    def adapt(self, connection):
        return connection

    def savepoint(self):
        return self.direct(locks=True)

    def commit_now(self):
        self._connection.commit()
