"""Only an outage is free, and an outcome that the database refuses does not run its handler again."""

import psycopg
import pytest
from sqlalchemy import make_url, text

from orchestrator import Orchestrator, RunFailed, current
from orchestrator.model.events import EventType
from tests.isolation import flows
from tests.isolation.flows import PATIENCE, one_step
from tests.support.waiting import eventually

INSERT = text("INSERT INTO orders VALUES (1)")


@pytest.fixture
def admin(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE TABLE orders (id integer)")
        yield connection


@pytest.fixture
def engine(postgres_url, admin):
    with Orchestrator(flows, database_url=postgres_url) as engine, engine.running(concurrency=2):
        yield engine


def orders(admin):
    return admin.execute("SELECT count(*) FROM orders").fetchone()[0]


def wait_until_gone(admin, pid):
    eventually(lambda: not admin.execute("SELECT 1 FROM pg_stat_activity WHERE pid = %s", [pid]).fetchall())


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
@pytest.mark.parametrize("conflicts", [1, 2])
def test_a_conflict_with_the_runs_other_changes_costs_an_attempt(postgres_url, admin, level, conflicts):
    admin.execute(f"ALTER DATABASE {make_url(postgres_url).database} SET default_transaction_isolation = '{level}'")
    attempts = []

    def book():
        me = current()
        attempts.append(me.attempt)
        me.connection.execute(INSERT)
        if me.attempt <= conflicts:
            engine.run(me.workflow_id).signal("news")
        return me.connection.scalar(text("SHOW transaction_isolation"))

    with Orchestrator(flows, database_url=postgres_url) as engine, engine.running(concurrency=2):
        run = engine.start(one_step(book, transactional=True))
        if conflicts == 1:
            assert run.result(PATIENCE) == level
        else:
            with pytest.raises(RunFailed, match=r"could not serialize access.*READ COMMITTED"):
                run.result(PATIENCE)

    assert (attempts, orders(admin)) == ([1, 2], 2 - conflicts)


@pytest.mark.parametrize("uses_it_again", [False, True])
def test_an_idle_timeout_costs_an_attempt_and_is_shown(engine, admin, uses_it_again):
    attempts = []

    def idle():
        connection = current().connection
        attempts.append(current().attempt)
        pid = connection.scalar(text("SELECT pg_backend_pid()"))
        connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 20"))
        wait_until_gone(admin, pid)
        if uses_it_again:
            connection.execute(INSERT)

    with pytest.raises(RunFailed, match="idle-in-transaction timeout"):
        engine.start(one_step(idle, transactional=True)).result(PATIENCE)
    assert attempts == [1, 2]


@pytest.mark.parametrize("uses_it_again", [False, True])
def test_a_lost_connection_costs_no_attempt(engine, admin, uses_it_again):
    attempts = []

    def cut_once():
        connection = current().connection
        attempts.append(current().attempt)
        connection.execute(INSERT)
        if len(attempts) == 1:
            pid = connection.scalar(text("SELECT pg_backend_pid()"))
            admin.execute("SELECT pg_terminate_backend(%s)", [pid])
            wait_until_gone(admin, pid)
            if uses_it_again:
                connection.execute(INSERT)

    engine.start(one_step(cut_once, transactional=True)).result(PATIENCE)
    assert (attempts, orders(admin)) == ([1, 1], 1)


def test_a_task_that_brings_its_own_outage_about_comes_to_an_end(postgres_url, admin):
    def read_only():
        current().connection.execute(text("SET TRANSACTION READ ONLY"))
        current().connection.execute(INSERT)

    with (
        Orchestrator(flows, eager=True, database_url=postgres_url) as engine,
        pytest.raises(RunFailed, match="read-only"),
    ):
        engine.start(one_step(read_only, transactional=True)).result()


@pytest.mark.parametrize("fails", [False, True])
def test_a_transactional_tasks_events_are_stored_whatever_becomes_of_it(database_url, fails):
    def emits():
        current().emit("half way")
        assert not fails

    with Orchestrator(flows, database_url=database_url) as engine, engine.running(concurrency=1):
        run = engine.start(one_step(emits, transactional=True))
        run.wait(PATIENCE)

        assert sum(event.type == EventType.PROGRESS for event in run.history().items) == 1 + fails


@pytest.mark.parametrize(("refusals", "failure"), [(3, None), (10**6, "no room")])
def test_a_step_whose_outcome_is_refused_does_not_run_again(engine, admin, refusals, failure):
    engine.count()
    admin.execute(f"""
        CREATE SEQUENCE refusals;
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('refusals') <= {refusals} THEN RAISE 'no room'; END IF; RETURN NEW;
        END $$;
        CREATE TRIGGER refuse BEFORE UPDATE ON orchestrator_nodes FOR EACH ROW
            WHEN (NEW.output = '"done"') EXECUTE FUNCTION refuse()""")
    starts = []

    ended = engine.start(one_step(lambda: starts.append(1) or "done")).wait(PATIENCE)

    assert starts == [1]
    assert failure in ended.info.failure.message if failure else ended.info.failure is None
