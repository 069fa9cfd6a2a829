"""Links for async connections. They work inside a bridge, where each statement is awaited on the owner's loop."""

from typing import Any

from sqlalchemy import Dialect

from orchestrator.bridge import wait
from orchestrator.store.connections.borrowed import Borrowed, dialect_named, sqlite_driver_of
from orchestrator.store.sql import Rows, Values, run_on


class _SqlAlchemy(Borrowed):
    def run(self, sql: str, values: Values = ()) -> Rows:
        rows: Rows = wait(self.connection.run_sync(run_on, sql, values))
        return rows

    def _sqlite_driver(self) -> Any:
        return wait(self.connection.run_sync(sqlite_driver_of))


class _Psycopg(Borrowed):
    def run(self, sql: str, values: Values = ()) -> Rows:
        return wait(self._run(sql, values))

    async def _run(self, sql: Any, values: Values) -> Rows:
        import psycopg

        async with psycopg.AsyncCursor(self.connection, row_factory=psycopg.rows.tuple_row) as cursor:
            await cursor.execute(sql, values)
            return await cursor.fetchall() if cursor.description else ()


class _Asyncpg(Borrowed):
    def run(self, sql: str, values: Values = ()) -> Rows:
        return [tuple(row) for row in wait(self.connection.fetch(sql, *values))]


class _Aiosqlite(Borrowed):
    def run(self, sql: str, values: Values = ()) -> Rows:
        return wait(self._run(sql, values))

    async def _run(self, sql: str, values: Values) -> Rows:
        async with self.connection.cursor() as cursor:
            cursor.row_factory = None
            await cursor.execute(sql, values)
            rows: Rows = await cursor.fetchall()
            return rows


# By the package and the name of the connection's class, with the name of SQLAlchemy's dialect for it.
_DRIVERS: dict[tuple[str, str], tuple[type[_Psycopg | _Asyncpg | _Aiosqlite], str, str]] = {
    ("psycopg", "AsyncConnection"): (_Psycopg, "postgresql.psycopg", "pyformat"),
    ("asyncpg", "Connection"): (_Asyncpg, "postgresql.asyncpg", "numeric_dollar"),
    ("asyncpg", "PoolConnectionProxy"): (_Asyncpg, "postgresql.asyncpg", "numeric_dollar"),
    ("aiosqlite", "Connection"): (_Aiosqlite, "sqlite.pysqlite", "qmark"),
}


def adapt(connection: Any, schema: str | None) -> Borrowed | None:
    """Returns None if it is no async connection that we know."""
    for kind in type(connection).__mro__:
        match kind.__module__.partition(".")[0], kind.__name__:
            case "sqlalchemy", "AsyncSession" | "async_scoped_session":
                return adapt(wait(connection.connection()), schema)
            case "sqlalchemy", "AsyncConnection":
                dialect: Dialect = connection.dialect
                return _SqlAlchemy(connection, dialect, schema)
            case key if key in _DRIVERS:
                adapter, name, paramstyle = _DRIVERS[key]
                return adapter(connection, dialect_named(name, paramstyle), schema)
    return None
