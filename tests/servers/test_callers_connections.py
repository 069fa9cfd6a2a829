"""A start or a signal joins the transaction of whatever connection its caller has."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import psycopg2.extras
import pytest
from sqlalchemy import NullPool, create_engine, event
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from orchestrator import Invalid, Orchestrator
from tests.servers import flows
from tests.servers.flows import gated, go, relay
from tests.support.waiting import eventually

TEXT = "100% é :name ? $1"


def sqlalchemy_on(url, driver):
    return create_engine(url.replace(":", f"+{driver}:", 1), poolclass=NullPool)


def sqlite_with_rows_as_dicts(url):
    connection = sqlite3.connect(url.removeprefix("sqlite:///"))
    connection.row_factory = lambda cursor, row: dict(enumerate(row, start=1))
    return connection


def sqlite_that_sends_its_own_begin(url):
    """This is the set-up that SQLAlchemy's manual recommends for savepoints."""
    engine = create_engine(url, poolclass=NullPool, connect_args={"isolation_level": None})
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine.connect()


ON_POSTGRESQL = {
    "psycopg": lambda url: psycopg.connect(url, row_factory=psycopg.rows.dict_row),
    "psycopg2": lambda url: psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor),
    "session on psycopg2": lambda url: Session(sqlalchemy_on(url, "psycopg2")),
    "connection on psycopg": lambda url: sqlalchemy_on(url, "psycopg").connect(),
}
ON_SQLITE = {"sqlite3": sqlite_with_rows_as_dicts, "own begin": sqlite_that_sends_its_own_begin}


@pytest.fixture
def engine(database_url):
    with Orchestrator(flows, database_url=database_url, eager=True) as engine:
        engine.count()
        yield engine


@pytest.mark.parametrize(
    ("database_url", "connect"),
    [pytest.param("postgresql", connect, id=f"postgresql-{name}") for name, connect in ON_POSTGRESQL.items()]
    + [pytest.param("sqlite", connect, id=name) for name, connect in ON_SQLITE.items()],
    indirect=["database_url"],
)
def test_starts_and_signals_commit_and_roll_back_with_the_callers_transaction(engine, database_url, connect):
    waiting = engine.start(gated())
    with closing(connect(database_url)) as connection:
        engine.start(relay("rolled back"), connection=connection)
        waiting.signal(go, "rolled back", connection=connection)
        connection.rollback()
        run = engine.start(relay(TEXT), connection=connection)
        waiting.signal(go, TEXT, connection=connection)
        connection.commit()
    assert (run.result(), waiting.result(), engine.count()) == (TEXT, TEXT, 2)


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
@pytest.mark.parametrize("connect", ON_POSTGRESQL.values(), ids=ON_POSTGRESQL)
def test_the_loser_of_a_race_for_one_key_gets_the_winners_run(engine, database_url, connect, sql):
    def start(connection):
        return engine.start(relay("once"), id="order", idempotency_key="key", connection=connection).run_id

    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(1))
        loser, winner = (stack.enter_context(closing(connect(database_url))) for _ in range(2))
        won, lost = start(winner), pool.submit(start, loser)
        eventually(
            lambda: sql("SELECT 1 FROM pg_stat_activity WHERE datname = '{database}' AND wait_event_type = 'Lock'")
        )
        winner.commit()
        assert lost.result() == won
        loser.commit()


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_connection_in_autocommit_mode_commits_at_once_unless_it_has_begun_a_transaction(engine, database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        with connection.transaction(force_rollback=True):
            engine.start(relay("rolled back"), connection=connection)
        assert engine.start(relay("kept"), connection=connection).result() == "kept"
    assert engine.count() == 1


@pytest.mark.parametrize(
    ("database_url", "driver"),
    [("postgresql", "asyncpg"), ("postgresql", "psycopg"), ("sqlite", "aiosqlite")],
    indirect=["database_url"],
)
def test_a_blocking_call_refuses_an_async_session_but_works_inside_run_sync(engine, database_url, driver):
    waiting = engine.start(gated())

    async def use_a_session():
        async with AsyncSession(
            create_async_engine(database_url.replace(":", f"+{driver}:", 1), poolclass=NullPool)
        ) as session:
            with pytest.raises(Invalid, match=r"await engine\.aio\.start"):
                engine.start(relay("refused"), connection=session)
            await session.run_sync(lambda sync: engine.start(relay("rolled back"), connection=sync))
            await session.rollback()
            run = await session.run_sync(lambda sync: engine.start(relay(TEXT), connection=sync))
            await session.run_sync(lambda sync: waiting.signal(go, TEXT, connection=sync))
            await session.commit()
            return run

    assert (asyncio.run(use_a_session()).result(), waiting.result(), engine.count()) == (TEXT, TEXT, 2)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_what_is_no_connection_is_refused(engine, database_url):
    with pytest.raises(Invalid, match=r"must be SQLAlchemy's Connection.*Engine"):
        engine.start(relay("refused"), connection=create_engine(database_url))
