"""A transactional async task's writes commit with its outcome, or not at all."""

import asyncio

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession

from orchestrator import Node, Orchestrator, RunFailed, Start, Status, current, graph, seconds, task
from tests.async_tasks.flows import PATIENCE, TWICE, functions, numbered
from tests.support import insides
from tests.support.waiting import eventually


@task(transactional=True, retry=TWICE)
async def book(number: int) -> int:
    await current().connection.execute(text("INSERT INTO entries VALUES (:n)"), {"n": current().attempt})
    await functions[number]()
    return await current().async_connection.scalar(text("SELECT count(*) FROM entries"))


@graph
def booking(start: Start, number: int, timeout: float = 60) -> Node[int]:
    return start.then(book(number).options(timeout=seconds(timeout)))


def with_table(engine):
    with insides.writing(engine) as connection:
        connection.execute(text("CREATE TABLE entries (n integer)"))
    return engine


def entries(engine):
    with insides.reading(engine) as connection:
        return list(connection.scalars(text("SELECT n FROM entries")))


@pytest.fixture(params=["sqlite", "postgresql", "eager"])
def engine(request):
    if request.param == "eager":
        with Orchestrator(booking, eager=True) as engine:
            yield with_table(engine)
    else:
        settings = {"database_url": request.getfixturevalue("postgres_url")} if request.param == "postgresql" else {}
        yield with_table(request.getfixturevalue("running")(settings))


def test_only_the_attempt_that_succeeds_leaves_its_writes(engine):
    async def errs_once():
        current().emit("booking")
        if current().attempt == 1:
            raise ValueError

    async def hangs_once():
        if current().attempt == 1:
            await asyncio.Event().wait()

    async def writes_through_a_session():
        async with AsyncSession(current().connection) as session:
            await session.execute(text("INSERT INTO entries VALUES (7)"))
            await session.commit()

    async def commits():
        await current().connection.commit()

    async def rolls_back():
        async with AsyncSession(current().connection) as session:
            await session.execute(text("SELECT 1"))
            await session.rollback()

    run = engine.start(booking(numbered(errs_once)))
    assert run.result(PATIENCE) == 1
    assert [event.type for event in run.history().items].count("progress") == 2
    assert engine.start(booking(numbered(hangs_once), timeout=0.7)).result(PATIENCE) == 2
    assert engine.start(booking(numbered(writes_through_a_session))).result(PATIENCE) == 4
    with pytest.raises(RunFailed, match="must not commit"):
        engine.start(booking(numbered(commits))).result(PATIENCE)
    with pytest.raises(RunFailed):
        engine.start(booking(numbered(rolls_back))).result(PATIENCE)
    assert sorted(entries(engine)) == [1, 2, 2, 7]


def test_more_tasks_than_connections_wait_on_one_slot_and_a_canceled_one_writes_nothing(pooled_url, running, gate):
    engine = with_table(running({"database_url": pooled_url}, concurrency=1, async_concurrency=100))
    doomed = engine.start(booking(numbered(gate.wait)))
    eventually(lambda: gate.inside)
    runs = engine.start_many([booking(numbered(gate.wait)) for _ in range(40)])
    eventually(lambda: gate.inside >= 5)
    doomed.cancel()
    assert doomed.wait(PATIENCE).status is Status.CANCELED
    gate.open()

    assert all(run.result(PATIENCE) for run in runs)
    assert entries(engine) == [1] * 40


def test_a_lost_connection_costs_no_attempt(postgres_url, running):
    async def loses_it_once():
        if not lost:
            lost.append(1)
            await current().connection.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))

    lost, engine = [], with_table(running({"database_url": postgres_url}))
    assert engine.start(booking(numbered(loses_it_once))).result(PATIENCE) == 1
    assert entries(engine) == [1]
