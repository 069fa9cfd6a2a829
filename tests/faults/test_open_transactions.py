"""A caller's open transaction delays only the run that it touched."""

import signal
import threading
from contextlib import contextmanager

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, make_url

from orchestrator import (
    Debounce,
    Limit,
    Node,
    Orchestrator,
    Signal,
    Start,
    Status,
    Steps,
    graph,
    hours,
    script,
    seconds,
    task,
)
from orchestrator.model.commands import Claim, Claimant
from orchestrator.model.state import LEASE_WAITLIST, TIMER_WAITLIST, State
from orchestrator.runtime.maintenance import reaper
from tests.faults import unruly_flows
from tests.faults.checker import check
from tests.faults.cluster import PATIENCE
from tests.support import insides
from tests.support.by_hand import ByHand
from tests.support.waiting import eventually

LONG = seconds(6)
go, poke = Signal("go"), Signal("poke")
began, may_end = [], threading.Event()


@task
def do(name: str = "") -> str:
    began.append(name)
    return name


@task
def hold_on() -> None:
    began.append("hold_on")
    assert may_end.wait(60)


@graph
def quick(start: Start, name: str = "") -> Node[str]:
    return start.then(do(name))


@graph
def slow(start: Start) -> None:
    start.then(hold_on())


@graph
def gated(start: Start) -> None:
    start.then(go.wait())


@graph
def impatient(start: Start) -> None:
    start.then(go.wait(timeout=hours(1)))


@graph(limit=Limit(1))
def alone(start: Start) -> None:
    start.then(go.wait())


@graph
def parent(start: Start) -> None:
    start.then(gated().options(id="child"))


@graph
def sender(start: Start) -> None:
    start.then(do("sending")).then(go.send("receiver"))


@graph(debounce=Debounce(hours(1), key="{path}"))
def reindex(start: Start, path: str, version: int) -> Node[str]:
    return start.then(do(f"{path} {version}"))


@pytest.fixture
def engine(postgres_url):
    began.clear()
    may_end.clear()
    workflows = quick, slow, gated, impatient, alone, parent, sender, reindex
    with Orchestrator(*workflows, do, hold_on, database_url=postgres_url) as engine, engine.running():
        engine.start(quick()).result(LONG)
        yield engine
        may_end.set()
    check(postgres_url)


@pytest.fixture
def transaction(postgres_url):
    url = make_url(postgres_url).set(drivername="postgresql+psycopg")
    return create_engine(url, poolclass=NullPool).begin


@pytest.fixture
def locking(transaction):
    @contextmanager
    def locked(*runs):
        with transaction() as connection:
            for run in runs:
                run.signal(poke, connection=connection)
            yield

    return locked


def is_waiting(run):
    return bool(run.row().info.gates)


def test_an_open_start_does_not_lock_its_limit(engine, transaction):
    first = engine.start(alone())
    with transaction() as connection:
        mine = engine.start(alone(), connection=connection)
        other = engine.start(alone())
        for run in (first, other):
            run.signal(go)
            run.result(LONG)
    mine.signal(go)
    mine.result(LONG)


def test_an_open_signal_that_closes_a_run_does_not_lock_its_limit(engine, transaction):
    first = engine.start(alone())
    with transaction() as connection:
        first.signal(go, connection=connection)
        second = engine.start(alone())
    second.signal(go)
    second.result(LONG)


def test_an_open_start_that_replaces_a_run_locks_neither_its_limit_nor_its_children(engine, transaction):
    engine.start(parent(), id="parent")
    engine.start(alone(), id="alone")
    with transaction() as connection:
        for id in ("parent", "alone"):
            engine.start(quick(), id=id, if_open="terminate", connection=connection)
        engine.run("child").signal(poke)
        second = engine.start(alone())
    assert engine.run("child").wait(LONG).status is Status.TERMINATED
    second.signal(go)
    second.result(LONG)


def test_a_slot_goes_past_a_locked_waiter_and_comes_back_to_it(engine, locking):
    first, locked, last = (engine.start(alone()) for _ in range(3))
    with locking(locked):
        for run in (first, last):
            run.signal(go)
            run.result(LONG)
    locked.signal(go)
    locked.result(LONG)


def test_an_open_signal_that_closes_a_child_does_not_lock_its_parent(engine, transaction):
    run = engine.start(parent())
    with transaction() as connection:
        engine.run("child").signal(go, connection=connection)
        run.signal(poke)
    run.result(LONG)


def test_a_child_closes_while_its_parent_is_locked(engine, locking):
    run = engine.start(parent())
    with locking(run):
        engine.run("child").signal(go)
        engine.run("child").result(LONG)
    run.result(LONG)


@pytest.mark.parametrize(("verb", "status"), [("cancel", Status.CANCELED), ("terminate", Status.TERMINATED)])
def test_a_parent_is_stopped_while_its_child_is_locked(engine, locking, verb, status):
    run = engine.start(parent())
    with locking(engine.run("child")):
        getattr(run, verb)()
    assert (engine.run("child").wait(LONG).status, run.wait(LONG).status) == (status, status)


def test_a_step_that_is_followed_by_a_send_to_a_locked_run_is_recorded(engine, locking):
    receiver = engine.start(gated(), id="receiver")
    with locking(receiver):
        run = engine.start(sender())
        eventually(lambda: insides.stored_nodes(engine, run.run_id, 1)[0].state is State.SUCCEEDED)
    receiver.result(LONG)
    run.result(LONG)


def test_debounced_starts_in_a_transaction_make_one_run_and_do_not_lock_the_key(engine, transaction):
    engine.start(reindex("a", 0)).terminate()
    with transaction() as connection:
        mine = [engine.start(reindex("a", version), connection=connection) for version in (1, 2)]
        engine.start(reindex("a", 3)).terminate()
    mine.append(engine.start(reindex("a", 4)))
    eventually(lambda: mine[0].row().info.follow_up is None)
    mine.append(engine.start(reindex("a", 5)))
    assert len({run.run_id for run in mine}) == 1
    insides.jump(engine, hours(2))
    assert mine[0].result(LONG) == "a 5"


def test_an_outcome_that_waits_for_a_lock_holds_up_no_other_and_is_not_repeated(engine, locking):
    run = engine.start(slow())
    eventually(lambda: "hold_on" in began)
    with locking(run):
        may_end.set()
        assert [other.result(LONG) for other in engine.start_many(quick(str(n)) for n in range(20))]
    run.result(LONG)
    assert began.count("hold_on") == 1


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_outcomes_that_wait_for_locks_take_no_slot_and_a_stopping_worker_stores_them(new_cluster, pool):
    cluster = new_cluster()
    worker = cluster.worker("--pool", pool, "--concurrency", 1, module=unruly_flows.__name__)
    locked = []
    with psycopg.connect(cluster.database_url) as connection:
        for name in ("first", "second"):
            locked.append(cluster.engine.start(unruly_flows.waiting_for(name)))
            cluster.ledger.wait_for("waiting", 1, PATIENCE, name=name)
            locked[-1].signal(poke, connection=connection)
            cluster.ledger.record(name)
        assert cluster.engine.start(unruly_flows.waiting_for("first")).result(seconds(PATIENCE)) == 1
        worker.signal(signal.SIGTERM)
        eventually(lambda: all(one.stopping for one in cluster.engine.fleet().workers), PATIENCE)
    assert worker.wait() == 0
    assert [run.result(LONG) for run in locked] == [1, 1]
    assert cluster.ledger.count("waiting") == 3


def test_a_child_that_ends_for_a_timeout_first_stores_the_outcomes_that_wait_for_locks(new_cluster):
    cluster = new_cluster()
    worker = cluster.worker("--pool", "prefork", "--concurrency", 1, module=unruly_flows.__name__)
    with psycopg.connect(cluster.database_url) as connection:
        locked = cluster.engine.start(unruly_flows.waiting_for("first"))
        cluster.ledger.wait_for("waiting", 1, PATIENCE)
        locked.signal(poke, connection=connection)
        cluster.ledger.record("first")
        cluster.engine.start(unruly_flows.hanging())
        worker.wait_for_output("Ending this process")
        # Another worker's run is long enough for the child to have ended, if it were going to.
        other = cluster.worker("--concurrency", 1, module=unruly_flows.__name__)
        cluster.ledger.record("second")
        assert cluster.engine.start(unruly_flows.waiting_for("second")).result(seconds(PATIENCE)) == 1
    assert locked.result(seconds(PATIENCE)) == 1
    assert other.stop() == 0


def test_a_script_goes_on_from_an_outcome_that_waited_for_a_lock(postgres_url, locking):
    @script
    def flow() -> Steps[str]:
        yield hold_on()
        return (yield from do("after"))

    began.clear()
    may_end.clear()
    with Orchestrator(flow, quick, do, hold_on, database_url=postgres_url) as engine, engine.running(concurrency=1):
        run = engine.start(flow())
        eventually(lambda: began)
        with locking(run):
            may_end.set()
            engine.start(quick("other")).result(LONG)
        assert run.result(LONG) == "after"
    assert began == ["hold_on", "other", "after"]
    check(postgres_url)


def test_one_locked_run_does_not_spoil_a_claim_of_several(postgres_url, transaction):
    with ByHand.on(postgres_url) as hand, Orchestrator(database_url=postgres_url, broker_url="redis://") as client:
        ids = [hand.start(quick()) for _ in range(3)]
        with transaction() as connection:
            client.run(ids[1]).signal(poke, connection=connection)
            claimed = hand.commit(Claim([(id, 1) for id in ids], Claimant("me", 10**9, None, {"do"}, ())))
    assert [attempt.run_id for attempt in claimed.attempts] == [ids[0], ids[2]]


def test_the_reaper_passes_over_more_locked_timers_than_it_takes_at_once(postgres_url, transaction, monkeypatch):
    monkeypatch.setattr(reaper, "BATCH", 2)
    with ByHand.on(postgres_url) as hand, Orchestrator(database_url=postgres_url, eager=True) as client:
        *locked, free = (hand.start(impatient()) for _ in range(6))
        hand.start(quick())
        lost = hand.run_id = hand.start(quick())
        hand.claim("do")
        with transaction() as connection:
            for id in locked:
                client.run(id).signal(poke, connection=connection)
            insides.jump(client, hours(2))
            runtime = client.runtime
            for waitlist in (TIMER_WAITLIST, LEASE_WAITLIST):
                runtime.reaper.wake(waitlist, runtime.clock.now())
            assert client.run(free).status is Status.FAILED
            assert insides.stored_nodes(client, lost, 1)[0].info.losses == 1
            assert {client.run(id).status for id in locked} == {Status.RUNNING}
