"""Flow control on real workers."""

import math
import time

import pytest

from orchestrator import Orchestrator, Status, seconds
from orchestrator.model.events import EventType
from orchestrator.model.state import State
from orchestrator.runtime.worker.host import Host, Pace
from tests.faults.checker import check
from tests.flow import limited
from tests.support import insides

PATIENCE = seconds(120)
READY = "The worker is ready."


@pytest.fixture
def env(cluster_env, ledger, monkeypatch):
    for name, value in cluster_env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def cluster(env):
    with Orchestrator(limited) as engine:
        yield engine


def start_workers(processes, count, *options):
    workers = [processes.orchestrator("worker", limited.__name__, *options) for _ in range(count)]
    for worker in workers:
        worker.wait_for_output(READY)
    return workers


def most_at_once(ledger, deaths):
    """A holder is live from its entry until it leaves, or until its process is killed."""
    inside, changes = {}, []
    for entry in ledger.entries():
        if entry.event == "enter":
            inside[entry.pid, entry["n"]] = entry
            changes.append((entry.time, 1))
        elif entry.event == "leave":
            del inside[entry.pid, entry["n"]]
            changes.append((entry.time, -1))
    changes += [(max(deaths.get(entry.pid, math.inf), entry.time), -1) for entry in inside.values()]
    live = most = 0
    for _, change in sorted(changes, key=lambda change: (change[0], -change[1])):
        live += change
        most = max(most, live)
    return most


def test_a_limit_holds_through_kills_of_its_holders_and_can_be_taken_whole_afterwards(cluster, processes, ledger):
    processes.orchestrator("beat")
    workers, deaths = start_workers(processes, 4), {}
    routes = ["succeed", "err", "fail", "skip"] * 25
    doomed = {10: "crash", 40: "stall", 70: "stall"}
    routes = [doomed.get(n, route) for n, route in enumerate(routes)]
    runs = cluster.start_many(limited.guarding(n, route) for n, route in enumerate(routes))
    runs[-1].cancel()
    runs[-2].terminate()

    for n in doomed:  # Each keeps its slot until its worker dies.
        holder = ledger.wait_for("enter", n=n, timeout=90)[0].pid
        if holder not in deaths:
            [victim] = (worker for worker in workers if worker.pid == holder)
            if doomed[n] == "crash":
                victim.wait()
            victim.kill()
            deaths[holder] = time.time()
            workers.append(processes.orchestrator("worker", limited.__name__))
    assert all(run.wait(PATIENCE).status is not Status.RUNNING for run in runs)
    assert all(ledger.count("enter", n=n) >= 2 for n in doomed)

    held = cluster.start_many(limited.guarding(n, "hold") for n in range(100, 104))
    ledger.wait_for("enter", limited.LIMIT, route="hold", timeout=90)
    assert [run.node("guarded").state for run in held] == [State.RUNNING] * 3 + [State.THROTTLED]
    ledger.record("release")
    assert all(run.wait(PATIENCE).status is Status.COMPLETED for run in held)
    assert most_at_once(ledger, deaths) == limited.LIMIT
    check(cluster.settings.database_url, ledger)


def test_a_hot_key_takes_no_thread_and_no_message_from_another(cluster, ledger):
    with cluster.running(concurrency=2):
        hot = cluster.start(limited.on_key("hot", 2000))
        ledger.wait_for("keyed", key="hot")
        assert cluster.start(limited.on_key("cold", 2)).result(PATIENCE) == [0, 1]
        assert (ledger.count("keyed", key="hot"), insides.queue_depth(cluster, "default")) == (1, 0)
        hot.cancel()
        ledger.record("release")
        assert hot.wait(PATIENCE).status is Status.CANCELED


def test_a_rate_holds_across_processes(cluster, processes, ledger):
    processes.orchestrator("beat")
    start_workers(processes, 2)
    runs = cluster.start_many(limited.pacing(n) for n in range(3 * limited.RATE))
    for run in runs:
        run.result(PATIENCE)
    times = sorted(event.time for run in runs for event in run.history().items if event.type is EventType.STARTED)
    assert ledger.count("paced") == len(runs)
    assert all(later - earlier >= seconds(0.5) for earlier, later in zip(times, times[limited.RATE :], strict=False))


@pytest.mark.parametrize("broker", ["embedded", "redis", "rabbitmq"])
def test_priorities_mean_the_same_on_every_broker(request, ledger, processes, monkeypatch, tmp_path, broker):
    monkeypatch.setattr(Host, "pace", Pace(slice=0, calm=0))  # The worker looks for urgent work before every step.
    if broker == "embedded":
        monkeypatch.setenv("ORCHESTRATOR_DATABASE_URL", f"sqlite:///{tmp_path}/p.db")
    else:
        request.getfixturevalue("env")
        monkeypatch.setenv("ORCHESTRATOR_BROKER_URL", request.getfixturevalue(broker).url)
    with Orchestrator(limited) as engine, engine.running(concurrency=1):
        engine.start(limited.marking("blocker"))
        ledger.wait_for("mark", label="blocker")
        for label, priority in [("0a", 0), ("5a", 5), ("0b", 0), ("100", 100), ("5b", 5), ("1", 1)]:
            engine.start(limited.marking(label), priority=priority)
        ledger.record("release")
        order = [entry["label"] for entry in ledger.wait_for("mark", 7)]
    assert (order[1:5], sorted(order[5:])) == (["100", "5a", "5b", "1"], ["0a", "0b"])
