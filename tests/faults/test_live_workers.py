"""A worker that is alive keeps its tasks, whatever holds its renewals up. One that is dead or frozen loses them."""

import os
import signal
import sys

import psutil
import psycopg
import pytest

from orchestrator import Orchestrator, RunFailed
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Claim, Claimant
from tests.faults import flows, unruly_flows
from tests.faults.cluster import LONG, PATIENCE, Cluster, ready
from tests.faults.unruly_flows import crunching
from tests.support import insides
from tests.support.by_hand import ByHand, start_command
from tests.support.waiting import eventually

LEASE = 2
MODULE = unruly_flows.__name__


def outlast_the_lease(cluster, run, name):
    """Wait until a whole sweep has gone by after the end of the lease that the node has now."""
    due = cluster.node(run, name).due

    def swept_at():
        reaper = cluster.engine.fleet().reaper
        return reaper.last_sweep_time.timestamp() * SECOND if reaper else 0

    eventually(lambda: swept_at() > due + 3 * SECOND // 2, PATIENCE)


def keepers(pid):
    children = psutil.Process(pid).children()
    return [one for one in children if one.status() != psutil.STATUS_ZOMBIE and "keeper" in " ".join(one.cmdline())]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def crunch(cluster, latch, **options):
    cluster.latches.hold(latch)
    run = cluster.engine.start(crunching(latch, **options))
    [entry] = cluster.ledger.wait_for("crunching", 1, PATIENCE, latch=latch)
    return run, entry.pid


def test_a_task_that_holds_the_gil_runs_once_even_behind_a_pooler_and_with_a_replaced_keeper(
    processes, tmp_path, pooled_url, redis, request
):
    cluster = Cluster(processes, tmp_path, pooled_url, redis.url, LEASE)
    request.addfinalizer(cluster.close)
    ready(worker := cluster.worker(module=MODULE), cluster.beat())
    [first] = keepers(worker.pid)
    first.kill()
    worker.wait_for_output("has been replaced")
    assert not first.is_running()  # It has been reaped, too.
    run, _ = crunch(cluster, "gil")
    outlast_the_lease(cluster, run, "crunch")
    cluster.latches.release()
    assert run.result(LONG) == 1
    [second] = keepers(worker.pid)
    worker.signal(signal.SIGKILL)
    eventually(lambda: has_ended(second))


def test_a_prefork_child_that_holds_the_gil_keeps_its_task_while_its_killed_and_frozen_siblings_lose_theirs(
    new_cluster,
):
    cluster = new_cluster(LEASE)
    ready(cluster.worker("--pool", "prefork", "--concurrency", 5, module=MODULE), cluster.beat())
    (busy, _), (killed, to_kill), (frozen, to_freeze) = (crunch(cluster, name) for name in ("busy", "killed", "frozen"))
    limited, _ = crunch(cluster, "limited", timeout=0.5)
    eventually(lambda: cluster.sql("SELECT 1 FROM orchestrator_vouchers WHERE process = %s", to_freeze), PATIENCE)
    os.kill(to_kill, signal.SIGKILL)
    os.kill(to_freeze, signal.SIGSTOP)
    assert (killed.result(LONG), frozen.result(LONG)) == (2, 2)
    with pytest.raises(RunFailed, match="timeout"):
        limited.result(LONG)
    cluster.latches.release()
    assert busy.result(LONG) == 1


def test_an_event_loop_that_is_blocked_in_a_prefork_child_shows_in_health_until_it_moves(new_cluster):
    cluster = new_cluster(LEASE)
    cluster.worker("--pool", "prefork", "--concurrency", 2, module=MODULE)

    def workers():
        return cluster.engine.health().checks["workers"]

    run = cluster.engine.start(unruly_flows.waiting_for("go on"))
    eventually(lambda: "The task wait_without_awaiting blocks it" in (workers().detail or ""), PATIENCE)
    cluster.ledger.record("go on")
    assert run.result(LONG) == 1
    eventually(lambda: workers().status == "ok", PATIENCE)


EMBEDDED = """
import psutil
from orchestrator import Orchestrator
from tests.faults import unruly_flows
from tests.support.ledger import hold_until

with Orchestrator(unruly_flows).running():
    hold_until("stop")
assert psutil.Process().children() == []
"""


def test_an_embedded_worker_on_sqlite_keeps_a_task_that_holds_the_gil_and_leaves_no_process(
    processes, tmp_path, request
):
    cluster = Cluster(processes, tmp_path, f"sqlite:///{tmp_path}/flows.db", "memory://", LEASE)
    request.addfinalizer(cluster.close)
    cluster.latches.hold("gil")
    run = cluster.engine.start(crunching("gil"))
    host = processes.python("-c", EMBEDDED, env=cluster.env)
    cluster.ledger.wait_for("crunching", 1, PATIENCE)
    due = cluster.node(run, "crunch").due
    eventually(lambda: insides.microseconds(cluster.engine) > due + SECOND // 2, PATIENCE)
    cluster.latches.release()
    assert run.result(LONG) == 1
    cluster.ledger.record("stop")
    assert host.wait() == 0, host.report()


BLOCK_ONE_NODE = """
CREATE FUNCTION block() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1);
    RETURN NEW;
END $$;
CREATE TRIGGER block BEFORE UPDATE ON orchestrator_nodes FOR EACH ROW
    WHEN (OLD.name = 'blocked' AND OLD.state = 'running' AND NEW.state IN ('running', 'succeeded'))
    EXECUTE FUNCTION block();
"""


def test_an_outcome_whose_commit_is_blocked_keeps_its_claim_while_a_claim_whose_reply_was_lost_lapses(new_cluster):
    cluster = new_cluster(LEASE)
    ready(cluster.worker(), cluster.beat())
    [worker] = eventually(lambda: cluster.engine.fleet().workers)
    cluster.sql(BLOCK_ONE_NODE)  # It blocks this one node's renewals and its success, and would let it expire.
    with psycopg.connect(cluster.database_url) as blocker:
        blocker.execute("SELECT pg_advisory_xact_lock(1)")
        blocked = cluster.engine.start(flows.single("blocked"))
        cluster.ledger.wait_for("returned", 1, PATIENCE, node="blocked")
        with ByHand.on(cluster.database_url) as hand:
            # The start and the claim commit together, in the worker's name, and the worker is never told.
            start, claimant = (
                start_command(flows.single("lost")),
                Claimant(worker.id, LEASE * SECOND, None, {"act"}, ()),
            )
            assert hand.commit_all([start, Claim([(start.run_id, 1)], claimant)])[1].attempts
        assert cluster.engine.run(start.workflow_id).result(LONG) == 2
        outlast_the_lease(cluster, blocked, "blocked")
    assert blocked.result(LONG) == 1
    assert cluster.attempts(blocked, "blocked") == [1]


def test_a_transactional_task_that_outlasts_its_lease_commits_under_repeatable_read(new_cluster):
    cluster = new_cluster(LEASE)
    [(name,)] = cluster.sql("SELECT current_database()")
    cluster.sql(f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    ready(cluster.worker(module=MODULE), cluster.beat())
    run = cluster.engine.start(unruly_flows.napping_in_a_transaction())
    cluster.ledger.wait_for("napping", 1, PATIENCE)
    outlast_the_lease(cluster, run, "nap_in_a_transaction")
    cluster.ledger.record("wake up")
    assert run.result(LONG) == "repeatable read"


def test_a_frozen_app_is_never_started_again_as_a_keeper(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    before = keepers(os.getpid())
    with Orchestrator(flows, database_url=f"sqlite:///{tmp_path}/flows.db") as engine, engine.running(1):
        assert keepers(os.getpid()) == before
    assert "no Python interpreter to run a lease keeper" in caplog.text
