"""The database of the samples' pretend services. They use their own connections, as other companies would."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from sqlalchemy import Connection, Engine, MetaData, Table, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite

metadata = MetaData()
_SET_UP_LOCK = 0x73616D70


@contextmanager
def transaction() -> Iterator[Connection]:
    """In the PostgreSQL database that ORCHESTRATOR_DATABASE_URL names, or else in ./samples.db."""
    url = os.environ.get("ORCHESTRATOR_DATABASE_URL", "").strip()
    if not url.startswith("postgres"):
        url = f"sqlite:///{os.path.abspath('samples.db')}"
    with _ready(url, len(metadata.tables)).begin() as connection:
        yield connection


def insert_new(connection: Connection, table: Table, **row: Any) -> bool:
    """False if the key is taken. If another transaction is inserting that key, this waits to see how it ends."""
    into = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    inserted = into.values(row).on_conflict_do_nothing().returning(*table.primary_key)
    return connection.execute(inserted).first() is not None


@cache
def _ready(url: str, _tables: int) -> Engine:
    """Creates the tables, and does so again once another sample has declared more."""
    engine = _engine(url)
    with engine.begin() as connection:
        if engine.name == "postgresql":
            connection.execute(select(func.pg_advisory_xact_lock(_SET_UP_LOCK)))
        metadata.create_all(connection)
    return engine


@cache
def _engine(url: str) -> Engine:
    if url.startswith("postgres"):
        return create_engine(make_url(url).set(drivername="postgresql+psycopg"), pool_pre_ping=True)
    engine = create_engine(url, pool_size=1, max_overflow=0, connect_args={"isolation_level": None, "timeout": 30})
    # Otherwise SQLite refuses a transaction that reads and then writes, if another wrote in between.
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    return engine
