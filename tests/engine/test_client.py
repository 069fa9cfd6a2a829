"""One client across threads and forks, a real worker on threads, and the committer."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import (
    AlreadyStarted,
    Node,
    Orchestrator,
    Retry,
    SettingsError,
    Start,
    Unavailable,
    current,
    each,
    graph,
    seconds,
    task,
)
from orchestrator.model.commands import Wake
from orchestrator.settings import redact
from tests.engine.steps import PATIENCE, double, ending, go, nodes
from tests.support import insides
from tests.support.ports import free_port
from tests.support.waiting import eventually


@graph
def quadruple(start: Start, value: int) -> Node[int]:
    return start.then(double(start.then(double(value)).out))


def test_one_client_serves_many_threads(embedded):
    with ThreadPoolExecutor(32) as pool:
        results = pool.map(lambda value: embedded.start(quadruple(value)).result(PATIENCE), range(200))
        assert list(results) == [4 * value for value in range(200)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_one_client_serves_both_sides_of_a_fork(embedded):
    assert embedded.start(quadruple(1)).result(PATIENCE) == 4

    def in_child():
        assert embedded.start(quadruple(2), id="from the child").result(PATIENCE) == 8

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    assert embedded.start(quadruple(3)).result(PATIENCE) == 12
    child.join(90)
    assert (child.exitcode, embedded.run("from the child").result()) == (0, 8)


def test_a_command_that_fails_does_not_take_its_batch_with_it(embedded):
    embedded.start(quadruple(1), id="taken", if_closed="reject")
    starts = [embedded.command_by_name("quadruple", 1, {"id": id, "if_closed": "reject"}) for id in ("a", "taken", "b")]
    first, taken, broken, second = insides.commit_together(embedded, [*starts[:2], Wake([None]), starts[2]])
    assert isinstance(taken, AlreadyStarted) and isinstance(broken, TypeError)
    assert [embedded.run(run.workflow_id).result(PATIENCE) for run in (first, second)] == [4, 4]


def test_slow_items_of_one_message_spread_over_every_slot(embedded):
    together = threading.Barrier(16)

    @task(retry=Retry(attempts=1))
    def meet(_: int) -> None:
        together.wait(60)

    @graph
    def flow(start: Start) -> None:
        start.then(each(range(16), meet))

    run = embedded.start(flow())
    run.result(PATIENCE)
    assert {node.info.attempt for name, node in nodes(run).items() if "[" in name} == {1}


def test_a_timed_out_thread_is_told_and_its_late_result_is_refused(embedded):
    told = threading.Event()

    @task(timeout=seconds(0.1), retry=Retry(attempts=1))
    def slow() -> str:
        eventually(lambda: current().canceled)
        told.set()
        return "late"

    @graph
    def flow(start: Start) -> Node[str]:
        return start.then(slow())

    run = embedded.start(flow())
    assert ending(run).failure.type == "Timeout"
    assert told.wait(60) and nodes(run)["slow"].output is None


def test_a_running_handler_shows_progress_and_learns_of_a_cancel(embedded):
    @task
    def long() -> None:
        current().heartbeat({"done": 1})
        eventually(lambda: current().canceled)

    @graph
    def flow(start: Start) -> None:
        start.then(long()).then(go.wait())

    run = embedded.start(flow())
    eventually(lambda: nodes(run)["long"].info.progress == '{"done":1}')
    run.cancel()
    assert (ending(run).status, nodes(run)["long"].state) == ("CANCELED", "succeeded")


def test_work_that_was_queued_in_memory_is_picked_up_by_the_next_engine(database_url):
    with Orchestrator(quadruple, database_url=database_url) as first:
        first.start(quadruple(5), id="waiting")
    with Orchestrator(quadruple, double, database_url=database_url) as second, second.running():
        assert second.run("waiting").result(PATIENCE) == 20


def test_an_unreachable_database_is_a_clear_error_without_its_password():
    url = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db"
    with Orchestrator(quadruple, database_url=url) as engine, pytest.raises(Unavailable) as raised:
        engine.start(quadruple(1))
    assert "is unavailable" in str(raised.value) and "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["redis://:p@ss/w@host/0", "amqp://me:p@ss@host", "postgresql://host/db?password=p@ss"])
def test_passwords_are_taken_out_of_urls(url):
    assert "ss" not in redact(url).replace("password", "") and "host" in redact(url)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("DATABASE_URL", "mysql://me:hunter2@host/db", r"must start with .* 'mysql://me:\*\*\*@host/db'"),
        ("DATABASE_URL", "sqlite://", "would lose every run"),
        ("LEASE_SECONDS", "soon", "must be a number"),
        ("BUS_URL", "amqp://host", "redis://"),
        ("BUS_URL", "redis://:hunter2/x@host:1/0", "^ORCHESTRATOR_BUS_URL has no valid port. In a password, write /"),
        ("BROKER_URL", "amqp://me:hunter2#x@host", "^ORCHESTRATOR_BROKER_URL has no valid port"),
    ],
)
def test_settings_that_cannot_work_are_refused(monkeypatch, name, value, message):
    monkeypatch.setenv(f"ORCHESTRATOR_{name}", value)
    with pytest.raises(SettingsError, match=message):
        Orchestrator(quadruple).start(quadruple(1))


def test_eager_mode_never_uses_the_database_that_the_environment_names(monkeypatch, tmp_path):
    monkeypatch.setenv("ORCHESTRATOR_DATABASE_URL", f"sqlite:///{tmp_path}/real.db")
    with Orchestrator(quadruple) as engine:
        engine.celery.conf.task_always_eager = True
        assert engine.start(quadruple(1)).result() == 4
    assert list(tmp_path.iterdir()) == []


def test_an_embedded_worker_lets_its_process_wait_for_other_celery_results(embedded):
    from celery.result import assert_will_not_block

    assert embedded.start(quadruple(1)).result(PATIENCE) == 4
    assert_will_not_block()
