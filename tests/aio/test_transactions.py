"""An awaited start or signal joins the transaction of its caller's async connection."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing

import aiosqlite
import asyncpg
import psycopg
import pytest
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from orchestrator import AlreadyStarted, Invalid, Orchestrator
from tests.aio import flows
from tests.aio.flows import gated, go, loud

TEXT = "100% é :name ? $1"


def sqlalchemy_on(url, driver):
    return create_async_engine(url.replace(":", f"+{driver}:", 1), poolclass=NullPool)


def session_on(driver):
    @asynccontextmanager
    async def transaction(url):
        async with AsyncSession(sqlalchemy_on(url, driver)) as session, session.begin():
            yield session

    return transaction


@asynccontextmanager
async def bare_psycopg(url):
    async with await psycopg.AsyncConnection.connect(url, row_factory=psycopg.rows.dict_row) as connection:
        yield connection


@asynccontextmanager
async def pooled_asyncpg(url):
    async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as connection, connection.transaction():
        yield connection


@asynccontextmanager
async def bare_aiosqlite(url):
    async with aiosqlite.connect(url.removeprefix("sqlite:///")) as connection:
        connection.row_factory = lambda cursor, row: dict(enumerate(row, start=1))
        yield connection
        await connection.commit()


KINDS = {
    "session on asyncpg": ("postgresql", session_on("asyncpg")),
    "connection on psycopg": ("postgresql", lambda url: sqlalchemy_on(url, "psycopg").begin()),
    "psycopg": ("postgresql", bare_psycopg),
    "asyncpg": ("postgresql", pooled_asyncpg),
    "session on aiosqlite": ("sqlite", session_on("aiosqlite")),
    "aiosqlite": ("sqlite", bare_aiosqlite),
}


@pytest.mark.parametrize(("database_url", "transaction"), KINDS.values(), ids=KINDS, indirect=["database_url"])
async def test_starts_and_signals_commit_and_roll_back_with_the_transaction(idle, database_url, transaction):
    waiting = await idle.aio.start(gated(), id="taken")
    with pytest.raises(KeyError):
        async with transaction(database_url) as connection:
            await idle.aio.start(loud("rolled back"), connection=connection)
            await waiting.signal(go, "rolled back", connection=connection)
            raise KeyError
    async with transaction(database_url) as connection:
        run, refused, _ = await asyncio.gather(
            idle.aio.start(loud(TEXT), connection=connection),
            idle.aio.start(gated(), id="taken", connection=connection),
            waiting.signal("go", TEXT, connection=connection),
            return_exceptions=True,
        )
        with pytest.raises(Invalid, match=r"engine\.aio\.start"):
            idle.start(gated(), connection=connection)
    assert isinstance(refused, AlreadyStarted)
    async with Orchestrator(flows, eager=True, database_url=database_url).aio as eager:
        results = [await eager.run(one.workflow_id).result() for one in (run, waiting)]
        assert (results, await eager.count()) == ([TEXT.upper(), TEXT], 2)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_blocking_connection_and_another_database_are_refused(idle, database_url, tmp_path):
    with closing(sqlite3.connect(":memory:")) as connection, pytest.raises(Invalid, match="to the engine itself"):
        await idle.aio.start(gated(), connection=connection)
    async with bare_aiosqlite(str(tmp_path / "other.db")) as connection:
        with pytest.raises(Invalid, match="engine's own database"):
            await idle.aio.start(gated(), connection=connection)
