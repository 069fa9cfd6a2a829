import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select
from sqlalchemy.exc import DataError, OperationalError

from orchestrator import Unavailable
from orchestrator.store import due_work
from orchestrator.store.connections import readers
from orchestrator.store.connections.database import Database
from tests.support.waiting import eventually


@pytest.fixture
def on_postgres(postgres_url):
    database = Database(postgres_url)
    yield database
    database.close()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_until_no_other_thread_is_inside_sqlite(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/flows.db")
    inside, forking, left = threading.Event(), threading.Event(), []

    def read():
        with database.read():
            inside.set()
            forking.wait()
            left.append(True)

    reader = threading.Thread(target=read)
    reader.start()
    inside.wait()
    os.register_at_fork(before=forking.set)  # it runs ahead of the engine's own
    if (child := os.fork()) == 0:
        os._exit(0 if left else 1)
    reader.join()
    database.close()
    assert os.waitpid(child, 0)[1] == 0


def test_a_direct_connection_that_is_cut_says_so_once_and_is_then_made_again(on_postgres, postgres, postgres_url):
    with on_postgres.direct(writes=True) as connection:
        assert due_work.runs_by_id(connection, ["none"]) == []
    postgres.cut_connections(postgres_url)
    with pytest.raises(Unavailable, match="is unavailable"), on_postgres.direct(writes=True) as connection:
        eventually(lambda: due_work.runs_by_id(connection, ["none"]))
    with on_postgres.direct(writes=True) as connection:
        assert due_work.runs_by_id(connection, ["none"]) == []


def test_ctrl_c_just_as_a_transaction_begins_leaves_none_open(database_url, monkeypatch):
    database, other = Database(database_url), Database(database_url)
    with database.direct(writes=True) as connection:
        run = type(connection).run

    def interrupted(connection, sql, values=()):
        run(connection, sql, values)
        if sql.startswith("BEGIN"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(type(connection), "run", interrupted)
        with pytest.raises(KeyboardInterrupt), database.direct(writes=True, locks=True):
            pass
    with database.direct(writes=True) as connection:
        connection.run("INSERT INTO orchestrator_counters VALUES ('a', '', 1)")
    with other.direct(writes=True) as connection:
        assert connection.run("SELECT value FROM orchestrator_counters") == [(1,)]
    database.close()
    other.close()


def test_a_direct_statement_that_fails_rolls_its_transaction_back_and_quotes_no_value(on_postgres):
    with pytest.raises(DataError) as raised, on_postgres.direct(writes=True, locks=True) as connection:
        connection.run("INSERT INTO orchestrator_counters VALUES ($1, '', 1)", ["ünï"])
        connection.run("SELECT length($1) / 0", ["hunter2"])
    assert "hunter2" not in str(raised.value)
    with on_postgres.direct(writes=True) as connection:
        assert connection.run("SELECT count(*), $1::text FROM orchestrator_counters", ["ünï"]) == [(0, "ünï")]


def test_a_burst_of_quick_reads_shares_the_pooled_connections(on_postgres, monkeypatch):
    monkeypatch.setattr(readers, "READER_WAIT_SECONDS", 60)

    def backend(_):
        with on_postgres.read() as connection:
            return connection.scalar(select(func.pg_backend_pid(), func.pg_sleep(0.002)))

    backend(0)
    with ThreadPoolExecutor(32) as pool:
        assert len(set(pool.map(backend, range(200)))) <= readers.READERS


def test_slow_reads_do_not_keep_others_out(on_postgres):
    together = threading.Barrier(2 * readers.READERS)

    def read(_):
        with on_postgres.read():
            return together.wait(60)

    with ThreadPoolExecutor(together.parties) as pool:
        assert sorted(pool.map(read, range(together.parties))) == list(range(together.parties))


def test_a_nested_write_that_sqlite_refuses_leaves_the_outer_transaction_whole():
    database = Database("sqlite://")  # with a file, an older SQLite's lock would refuse it before it got to BEGIN
    with database.write() as connection:
        connection.exec_driver_sql("INSERT INTO orchestrator_counters VALUES ('a', '', 1)")
        with pytest.raises(OperationalError, match="within a transaction"), database.write():
            pass
    with database.read() as connection:
        assert connection.exec_driver_sql("SELECT value FROM orchestrator_counters").all() == [(1,)]
    database.close()
