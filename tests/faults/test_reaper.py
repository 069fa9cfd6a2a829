import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import seconds
from orchestrator.model.state import LEASE_WAITLIST, State
from tests.faults import flows
from tests.faults.cluster import LONG, PATIENCE, ready
from tests.support import insides
from tests.support.waiting import eventually


def test_two_stale_reapers_leave_a_success_alone_and_count_an_expiry_once(cluster, monkeypatch):
    cluster.latches.hold("finishing", "lapsing-1")
    finishing = cluster.engine.start_many(flows.single("finishing") for _ in range(10))
    lapsing = cluster.engine.start_many(flows.single("lapsing") for _ in range(10))
    cluster.wait_for_attempts(10, node="finishing")
    cluster.wait_for_attempts(10, node="lapsing")
    run_ids = [run.run_id for run in finishing + lapsing]
    cluster.sql("UPDATE orchestrator_nodes SET due = 1 WHERE waitlist = 'lease' AND run_id = ANY(%s)", run_ids)

    def let_the_workers_finish():
        cluster.latches.release("finishing")
        for run in finishing:
            run.result(LONG)

    both_have_looked = threading.Barrier(2, let_the_workers_finish, PATIENCE)

    def sweep(runtime):
        commit = runtime.committer.call_many
        monkeypatch.setattr(
            runtime.committer, "call_many", lambda found, **_: (both_have_looked.wait(), commit(found))[1]
        )
        return runtime.reaper.wake(LEASE_WAITLIST, runtime.clock.now())

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(sweep, [cluster.client().runtime for _ in range(2)])) == [20, 20]

    assert [run.result(LONG) for run in finishing + lapsing] == [1] * 10 + [2] * 10
    assert {cluster.node(run, "lapsing").info.losses for run in lapsing} == {1}
    cluster.check()


def test_waits_and_a_backlog_are_not_taken_for_lost(new_cluster):
    cluster = new_cluster()
    cluster.worker("--queues", "default")

    run = cluster.client().start(flows.waiting(10_000))
    eventually(lambda: cluster.sql("SELECT 1 FROM orchestrator_nodes WHERE state = 'backoff'"), PATIENCE)
    runtime = cluster.engine.runtime
    eventually(lambda: insides.queue_depth(cluster.engine, "unserved") * 32 >= 10_000, PATIENCE)
    backlog, reaper = insides.queue_depth(cluster.engine, "unserved"), runtime.reaper

    for _ in range(20):
        insides.jump(cluster.engine, seconds(5))
        reaper.sweep()
    cluster.engine.close()  # which first publishes whatever the sweeps sent

    assert insides.queue_depth(cluster.engine, "unserved") == backlog
    assert [entry["node"] for entry in cluster.ledger.entries("attempt")] == ["backing-off"]
    states = [node.state for node in cluster.check()[run.run_id].nodes.values()]
    assert [states.count(state) for state in (State.READY, State.BACKOFF, State.WAITING)] == [10_000, 1, 3]


@pytest.mark.parametrize("met_by", ["a worker's claim", "the reaper"])
def test_a_corrupt_row_is_set_aside_while_the_rest_of_its_commit_goes_on(new_cluster, met_by):
    cluster = new_cluster()
    silent = cluster.client(broker_url="memory://")  # It sends no message, so the test decides who meets the row.
    runs = [cluster.engine.run(run.workflow_id) for run in silent.start_many(flows.chain() for _ in range(10))]
    first_steps = [(run.row().id, 1) for run in runs]
    bad, (bad_id, _) = runs.pop(4), first_steps[4]
    [(spec,)] = cluster.sql("SELECT spec FROM orchestrator_nodes WHERE run_id = %s AND seq = 1", bad_id)
    rewrite = "UPDATE orchestrator_nodes SET spec = %s WHERE run_id = %s AND seq = 1"
    cluster.sql(rewrite, spec[:10], bad_id)
    worker = cluster.worker()
    ready(worker)
    if met_by == "a worker's claim":
        insides.send_message(cluster.engine, "act", first_steps)
        worker.wait_for_output("could not be committed", PATIENCE)
    beat = cluster.beat()

    assert [run.result(LONG) for run in runs] == [1] * 9
    assert "cannot handle node 1" in eventually(lambda: bad.row().blocked, PATIENCE)
    assert f"Run {bad_id} is set aside" in beat.output

    cluster.sql(rewrite, spec, bad_id)
    bad.retry()
    assert (bad.result(LONG), bad.row().blocked) == (1, None)
    assert cluster.ledger.count("attempt") == 30
    cluster.check()
