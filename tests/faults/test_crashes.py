import psutil
import pytest

from orchestrator import RunFailed, Unavailable
from orchestrator.model.events import EventType
from orchestrator.model.state import State
from orchestrator.store.writes import saving
from tests.faults import flows
from tests.faults.cluster import LONG, PATIENCE, ready
from tests.support.waiting import eventually


def test_every_run_finishes_whichever_boundary_its_worker_fails_at(new_cluster):
    cluster = new_cluster(lease=2)
    cluster.beat()
    cluster.worker("--pool", "prefork", "--concurrency", 8, module="tests.faults.crashing_flows")
    runs = {}
    for boundary in ("before-commit", "after-commit", "lost-reply"):
        for moment in ("claim", "a", "c"):
            runs[boundary, moment] = run = cluster.engine.start(flows.chain(), id=f"{boundary} {moment}")
            cluster.ledger.wait_for("fault", timeout=PATIENCE, workflow=run.workflow_id)

    for (boundary, moment), run in runs.items():
        run.result(LONG)
        if moment != "claim":
            [fault] = cluster.ledger.entries("fault", workflow=run.workflow_id)
            starts = cluster.ledger.entries("attempt", run=run.run_id, node=moment)
            assert any(start.time > fault.time for start in starts) == (boundary == "before-commit")
    cluster.check()


def test_a_start_and_a_signal_whose_commit_replies_are_lost_are_stored_once(cluster, monkeypatch):
    save, saves = saving.save, []

    def lose_every_other_reply(connection, batch, uploaded):
        save(connection, batch, uploaded)
        saves.append(batch)
        if len(saves) % 2:
            raise Unavailable("The connection was cut.")

    monkeypatch.setattr(saving, "save", lose_every_other_reply)
    run = cluster.engine.start(flows.gated())
    run.signal(flows.end)

    assert len(saves) == 4
    assert run.created
    assert len(cluster.check()[run.run_id].signals) == 1


def test_killing_a_worker_and_wiping_redis_reruns_no_committed_step(new_cluster, own_redis):
    cluster = new_cluster(lease=2, broker=own_redis)
    cluster.latches.hold("b")
    doomed, _ = cluster.worker("--concurrency", 4), cluster.beat()
    runs = cluster.engine.start_many(flows.chain() for _ in range(20))
    interrupted = cluster.wait_for_attempts(4, node="b")

    doomed.kill()
    own_redis.wipe()
    committed = {id for id, run in cluster.check().items() if run.node("a").state is State.SUCCEEDED}
    cluster.latches.release()
    cluster.worker()

    for run in runs:
        run.result(LONG)
    assert len(committed) >= 4
    assert {entry.pid for entry in cluster.ledger.entries("attempt", node="a") if entry["run"] in committed} == {
        doomed.pid
    }
    stored = cluster.check()
    assert all(stored[entry["run"]].node("b").info.losses for entry in interrupted)


def test_a_zombie_changes_nothing_during_or_after_the_next_attempt(new_cluster):
    cluster = new_cluster(lease=2)
    cluster.latches.hold("during", "after")
    zombie, _ = cluster.worker(), cluster.beat()
    during, after = (cluster.engine.start(flows.single(name)) for name in ("during", "after"))
    cluster.wait_for_attempts(2)
    zombie.freeze()
    cluster.latches.release()
    cluster.latches.hold(*(f"during-{attempt}" for attempt in range(2, 6)))
    cluster.worker()
    cluster.wait_for_attempts(2, node="during")
    assert after.result(LONG) > 1
    cluster.check()

    zombie.thaw()
    cluster.ledger.wait_for("returned", 2, PATIENCE, attempt=1)
    assert zombie.stop() == 0  # by when it has offered both results

    assert cluster.check()[during.run_id].node("during").state is not State.SUCCEEDED
    cluster.latches.release()
    assert during.result(LONG) > 1
    cluster.check()


def test_a_task_that_kills_its_process_fails_after_five_losses(new_cluster):
    cluster = new_cluster(lease=1)
    ready(cluster.beat(), worker := cluster.worker("--pool", "prefork", "--concurrency", 2))
    run = cluster.engine.start(flows.single("killer", "die"))

    with pytest.raises(RunFailed, match="lost 5 times"):
        run.result(LONG)

    assert worker.running
    stored = cluster.check()[run.run_id]
    assert len(stored.events(EventType.ATTEMPT_FAILED)) == 5
    assert stored.node("killer").info.in_doubt


def test_prefork_kills_a_task_that_times_out(new_cluster):
    cluster = new_cluster()
    cluster.latches.hold("slow-1")
    cluster.worker("--pool", "prefork", "--concurrency", 1)
    run = cluster.engine.start(flows.timed())

    assert run.result(LONG) > 1

    first = cluster.ledger.entries("attempt")[0]
    eventually(lambda: not psutil.pid_exists(first.pid), PATIENCE)
    assert cluster.check()[run.run_id].node("slow").info.errors[0].failure.type == "Timeout"


def test_a_worker_whose_threads_have_all_timed_out_replaces_itself(new_cluster):
    cluster = new_cluster()
    cluster.latches.hold("slow-1")
    worker, _ = cluster.worker("--pool", "threads", "--concurrency", 1), cluster.beat()
    run = cluster.engine.start(flows.timed())

    assert "Replacing this worker" in worker.wait_for_output(" is ready.", PATIENCE, count=2)

    assert run.result(LONG) > 1
    cluster.latches.release()
    assert cluster.engine.start(flows.single("next")).result(LONG) == 1
    assert cluster.ledger.count("returned", node="slow", attempt=1) == 0
    cluster.check()
