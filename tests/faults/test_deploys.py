import signal

import pytest

from orchestrator import SettingsError
from orchestrator.model.events import EventType
from orchestrator.model.state import State
from tests.faults import flows, newer_flows
from tests.faults.cluster import LONG, PATIENCE, ready
from tests.support.waiting import eventually


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_on_sigterm_a_worker_finishes_what_it_has_and_takes_no_more(new_cluster, pool):
    cluster = new_cluster()
    cluster.latches.hold("b")
    worker = cluster.worker("--pool", pool, "--concurrency", 2, ORCHESTRATOR_GRACE_SECONDS=str(PATIENCE))
    run = cluster.engine.start(flows.chain())
    cluster.wait_for_attempts(node="b")

    worker.signal(signal.SIGTERM)
    worker.wait_for_output("Warm shutdown", PATIENCE)
    late = cluster.engine.start(flows.single("late"))
    cluster.latches.release()

    assert worker.wait(PATIENCE) == 0
    stored = cluster.check()
    assert [stored[run.run_id].node(name).state for name in "bc"] == [State.SUCCEEDED, State.READY]
    assert stored[late.run_id].node("late").state is State.READY


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_after_the_grace_period_a_task_is_handed_back_at_no_cost(new_cluster, pool):
    cluster = new_cluster()
    cluster.latches.hold("long")
    worker = cluster.worker("--pool", pool, "--concurrency", 2, ORCHESTRATOR_GRACE_SECONDS="0.2")
    run = cluster.engine.start(flows.single("long"))
    cluster.wait_for_attempts()
    cluster.worker(), cluster.beat()  # the stopping worker's last read of its queue may swallow the message

    assert worker.stop(PATIENCE) == 0
    cluster.wait_for_attempts(2)
    cluster.latches.release()

    run.result(LONG)
    assert cluster.attempts(run, "long") == [1, 1]
    assert not cluster.check()[run.run_id].events(EventType.ATTEMPT_FAILED)


def test_a_task_that_an_old_worker_does_not_know_goes_to_a_new_one(new_cluster):
    cluster = new_cluster()
    old, _ = cluster.worker(), cluster.beat()
    first = cluster.engine.start(newer_flows.upgraded())
    sent = cluster.wait_for_state(first, "novel", State.READY).due
    eventually(lambda: cluster.node(first, "novel").due > sent, PATIENCE)  # the old worker has let it go

    ready(new := cluster.worker(module=newer_flows.__name__))
    runs = [first, *(cluster.engine.start(newer_flows.upgraded()) for _ in range(20))]

    for run in runs:
        run.result(LONG)
    assert {(e.pid, e["attempt"]) for e in cluster.ledger.entries("attempt", node="novel")} == {(new.pid, 1)}
    assert old.running
    cluster.check()


def test_a_database_from_a_newer_version_is_refused_with_the_reason(new_cluster):
    cluster = new_cluster()
    cluster.engine.start(flows.chain())
    cluster.sql("UPDATE orchestrator_version SET version_num = '9999'")
    worker = cluster.worker()

    with pytest.raises(SettingsError, match="from a newer orchestrator"):
        cluster.client().start(flows.chain())
    assert worker.wait(PATIENCE) != 0
    assert "from a newer orchestrator" in worker.output
    assert cluster.ledger.entries() == []
