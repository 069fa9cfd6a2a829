"""Makes a `Link` of a connection that somebody else owns. Each blocking kind has one adapter here.

We change no setting of such a connection, and its errors reach its owner as its own library raises them.
"""

import inspect
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from sqlalchemy import Connection, Dialect
from sqlalchemy.dialects import registry

from orchestrator.model.errors import Invalid
from orchestrator.store.connections import errors
from orchestrator.store.sql import Rows, Values, run_on


class Borrowed(ABC):
    def __init__(self, connection: Any, dialect: Dialect, schema: str | None) -> None:
        self.connection, self.dialect, self.schema = connection, dialect, schema

    @abstractmethod
    def run(self, sql: str, values: Values = ()) -> Rows: ...

    def _sqlite_driver(self) -> Any:
        return self.connection

    @contextmanager
    def savepoint(self) -> Iterator["Borrowed"]:
        """Whatever fails in the block, the owner's transaction stays usable."""
        if not self._set_savepoint():
            yield self
            return
        try:
            yield self
        except BaseException:
            with suppress(Exception):  # The connection may be lost, and the first error says more about that.
                self.run("ROLLBACK TO SAVEPOINT orchestrator")
                self.run("RELEASE SAVEPOINT orchestrator")
            raise
        self.run("RELEASE SAVEPOINT orchestrator")

    def _set_savepoint(self) -> bool:
        if self.dialect.name == "sqlite":
            driver = self._sqlite_driver()
            # The driver begins only at the first write, and releasing an outermost savepoint would commit.
            if not driver.in_transaction and driver.isolation_level is not None:
                self.run("BEGIN IMMEDIATE")
        try:
            self.run("SAVEPOINT orchestrator")
        except Exception as error:
            if errors.code_of(error) != errors.NO_TRANSACTION:
                raise
            return False  # The connection commits each statement, and on PostgreSQL a save is one statement.
        return True


class _SqlAlchemy(Borrowed):
    """Any driver will do, and so will the connection that an async one gives to `run_sync`."""

    def run(self, sql: str, values: Values = ()) -> Rows:
        return run_on(self.connection, sql, values)

    def _sqlite_driver(self) -> Any:
        return sqlite_driver_of(self.connection)


def sqlite_driver_of(connection: Connection) -> Any:
    if not connection.in_transaction():
        connection.begin()  # The application may have a listener that sends BEGIN.
    return connection.connection.driver_connection


class _Dbapi(Borrowed):
    def run(self, sql: str, values: Values = ()) -> Rows:
        with closing(self._cursor()) as cursor:
            cursor.execute(sql, values)
            rows: Rows = cursor.fetchall() if cursor.description else ()
            return rows

    @abstractmethod
    def _cursor(self) -> Any:
        """Return a cursor that gives tuples, whatever kind of row the owner prefers."""


class _Psycopg(_Dbapi):
    def _cursor(self) -> Any:
        import psycopg

        return psycopg.Cursor(self.connection, row_factory=psycopg.rows.tuple_row)


class _Psycopg2(_Dbapi):
    def _cursor(self) -> Any:
        return self.connection.cursor(cursor_factory=import_module("psycopg2.extensions").cursor)


class _Sqlite3(_Dbapi):
    def _cursor(self) -> Any:
        return sqlite3.Cursor(self.connection)


# By the package of the connection's class, with the name of SQLAlchemy's dialect for it.
_DRIVERS: dict[str, tuple[type[_Psycopg | _Psycopg2 | _Sqlite3], str]] = {
    "psycopg": (_Psycopg, "postgresql.psycopg"),
    "psycopg2": (_Psycopg2, "postgresql.psycopg2"),
    "sqlite3": (_Sqlite3, "sqlite.pysqlite"),
}


def adapt(connection: Any, schema: str | None) -> Borrowed:
    if isinstance(connection, Borrowed):
        return connection
    if isinstance(connection, Connection):
        return _SqlAlchemy(connection, connection.dialect, schema)
    if inspect.iscoroutinefunction(getattr(connection, "close", None)):
        raise Invalid(
            f"This call cannot await the {type(connection).__name__}. "
            "Use engine.aio, as in `await engine.aio.start(..., connection=session)`.",
            "connection",
        )
    if hasattr(connection, "get_bind"):  # It is a Session, or a scoped_session.
        return adapt(connection.connection(), schema)
    if hasattr(connection, "in_atomic_block"):  # It is one of Django's.
        connection.validate_no_broken_transaction()
        connection.ensure_connection()
        return adapt(connection.connection, schema)
    for kind in type(connection).__mro__:
        adapter, dialect = _DRIVERS.get(kind.__module__.partition(".")[0], (None, ""))
        if adapter and kind.__name__.lower() == "connection":
            return adapter(connection, dialect_named(dialect, "qmark" if adapter is _Sqlite3 else "pyformat"), schema)
    raise Invalid(
        "The connection must be SQLAlchemy's Connection or Session, or a connection of Django, psycopg, "
        f"psycopg2 or sqlite3. It is a {type(connection).__name__}. An async one needs `await engine.aio.start(...)`.",
        "connection",
    )


@cache
def dialect_named(name: str, paramstyle: str) -> Dialect:
    made: Dialect = registry.load(name)(paramstyle=paramstyle)
    return made
