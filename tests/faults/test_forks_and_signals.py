"""What a handler does with child processes and signals touches nothing of its worker's."""

import signal

import pytest

from orchestrator import Orchestrator
from tests.faults import unruly_flows
from tests.faults.cluster import LONG, PATIENCE

MODULE = unruly_flows.__name__
STATUSES = [3, 1, 0, -signal.SIGTERM]


def check_children(engine):
    run = engine.start(unruly_flows.having_children())
    assert run.result(LONG) == [1, 2, 3]
    assert run.node("fork").output == run.node("fork_in_a_coroutine").output == STATUSES


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_a_task_may_fork_and_use_multiprocessing_and_its_worker_goes_on(new_cluster, pool):
    cluster = new_cluster()
    worker = cluster.worker("--pool", pool, "--concurrency", 1, module=MODULE)
    check_children(cluster.engine)
    cluster.ledger.record("wake up")
    assert cluster.engine.start(unruly_flows.napping()).result(LONG) == 1
    if pool == "prefork":  # Only there does a task run on the main thread, where it can handle signals.
        assert cluster.engine.start(unruly_flows.meddling()).result(LONG) == []
        assert cluster.engine.start(unruly_flows.terminating_itself()).result(LONG) == 2
    assert cluster.ledger.count("exit hook") == 0
    assert worker.stop() == 0


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_the_children_of_an_embedded_task_do_not_inherit_the_hosts_signal_handlers(tmp_path, request):
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, before))
    with Orchestrator(unruly_flows, database_url=f"sqlite:///{tmp_path}/flows.db") as engine, engine.running():
        check_children(engine)


def test_sigterm_under_gevent_lets_the_running_task_finish(new_cluster):
    cluster = new_cluster()
    env = {**cluster.env, "ORCHESTRATOR_MODULES": MODULE}
    worker = cluster.processes.celery("-A", "orchestrator.celery", "worker", "-P", "gevent", env=env)
    run = cluster.engine.start(unruly_flows.napping())
    cluster.ledger.wait_for("napping", 1, PATIENCE)
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("Warm shutdown")
    cluster.ledger.record("wake up")
    assert (worker.wait(), run.result(LONG)) == (0, 1)
    assert "Traceback" not in worker.output
