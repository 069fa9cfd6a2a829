"""Starts, signals and handlers that share a transaction with the user's own rows."""

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from orchestrator import (
    AlreadyStarted,
    Invalid,
    Node,
    NotFound,
    Orchestrator,
    Retry,
    Start,
    current,
    graph,
    seconds,
    task,
)
from tests.engine.steps import PATIENCE, ending, number
from tests.support import insides

INSERT = text("INSERT INTO orders VALUES (:id)")


@pytest.fixture
def theirs(database_url):
    database = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with database.begin() as connection:
        connection.execute(text("CREATE TABLE orders (id INTEGER)"))
    yield database
    database.dispose()


def orders(database):
    with database.connect() as connection:
        return list(connection.scalars(text("SELECT id FROM orders ORDER BY id")))


@graph(id="order")
def order(start: Start) -> Node[int]:
    return start.then(number.wait())


@pytest.mark.parametrize("open_one", [Session, lambda database: database.connect()])
def test_a_start_and_a_signal_commit_or_roll_back_with_the_callers_rows(embedded, theirs, open_one):
    with open_one(theirs) as mine:
        embedded.start(order(), connection=mine)
        mine.execute(INSERT, {"id": 1})
        mine.rollback()
        with pytest.raises(NotFound):
            embedded.run("order").row()

        mine.execute(INSERT, {"id": 2})
        run = embedded.start(order(), connection=mine)
        with pytest.raises(AlreadyStarted):
            embedded.start(order(), connection=mine)
        mine.commit()

        run.signal(number, 1, connection=mine)
        mine.rollback()
        run.signal(number, 2, connection=mine)
        mine.commit()
    assert (run.result(PATIENCE), orders(theirs)) == (2, [2])


def test_work_that_a_callers_transaction_made_ready_is_picked_up(embedded, theirs):
    @task
    def count() -> int:
        return len(orders(theirs))

    @graph
    def flow(start: Start) -> Node[int]:
        return start.then(count())

    with theirs.begin() as mine:
        run = embedded.start(flow(), connection=mine)
        mine.execute(INSERT, {"id": 1})
    assert run.result(PATIENCE) == 1


def test_a_connection_to_another_database_is_refused(embedded):
    with create_engine("sqlite://").connect() as other, pytest.raises(Invalid, match="engine's own database"):
        embedded.start(order(), connection=other)


@task(transactional=True, retry=Retry(delay=seconds(0)))
def insert(how: str) -> None:
    current().connection.execute(INSERT, {"id": current().attempt})
    current().emit("inserted")
    if how == "commit":
        current().connection.commit()
    if how == "bad sql" and current().attempt == 1:
        current().connection.execute(text("SELECT * FROM missing"))


@graph
def inserting(start: Start, how: str) -> None:
    start.then(insert(how))


def test_a_transactional_tasks_writes_happen_once(embedded, theirs):
    embedded.start(inserting("bad sql")).result(PATIENCE)
    assert orders(theirs) == [2]


def test_a_transactional_task_cannot_commit_by_itself(stored, theirs):
    assert "must not commit" in ending(stored.start(inserting("commit"))).failure.message
    assert orders(theirs) == []


def test_a_transactional_task_whose_outcome_is_refused_writes_nothing(postgres_url):
    @task(transactional=True)
    def doomed() -> None:
        current().connection.execute(text("CREATE TABLE made (id INTEGER)"))
        engine.run(current().workflow_id).terminate()

    @graph
    def flow(start: Start) -> None:
        start.then(doomed())

    with Orchestrator(doomed, eager=True, database_url=postgres_url) as engine:
        assert ending(engine.start(flow())).status == "TERMINATED"
        with insides.reading(engine) as connection:
            assert connection.scalar(text("SELECT to_regclass('made')")) is None
