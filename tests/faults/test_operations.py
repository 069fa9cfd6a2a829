import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from orchestrator import AlreadyStarted, Status, hours
from orchestrator.model.commands import Wake
from orchestrator.model.events import EventType
from orchestrator.model.state import State
from tests.faults import flows
from tests.faults.cluster import LONG, PATIENCE
from tests.support import insides
from tests.support.waiting import eventually

UNCOMMITTED_START = """
import threading
from orchestrator import Orchestrator
from tests.faults import flows
from tests.support import insides

engine = Orchestrator(flows)
with insides.writing(engine) as connection:
    print("Started", engine.start(flows.gated(), id="contested", connection=connection).run_id)
    threading.Event().wait()
"""


def test_undos_wait_for_running_siblings_and_go_in_reverse_order(cluster):
    cluster.latches.hold("c", "sibling", "undo-b")
    run = cluster.engine.start(flows.saga())
    cluster.wait_for_attempts(run=run.run_id, node="sibling")
    cluster.latches.release("c")
    cluster.wait_for_state(run, "c", State.FAILED)
    assert cluster.node(run, "sibling").state is State.RUNNING
    assert cluster.attempts(run, "undo:b") == []

    cluster.latches.release("sibling")
    cluster.wait_for_attempts(run=run.run_id, node="undo:b")
    cluster.wait_for_state(run, "undo:sibling", State.SUCCEEDED)
    assert cluster.node(run, "undo:a").state is State.PENDING

    cluster.latches.release("undo-b")
    assert run.wait(LONG).status is Status.FAILED
    order = [(entry.event, entry["node"]) for entry in cluster.ledger.entries(run=run.run_id)]
    assert order.index(("returned", "sibling")) < order.index(("attempt", "undo:b"))
    assert order.index(("returned", "undo:b")) < order.index(("attempt", "undo:a"))
    cluster.check()


def test_work_in_flight_cannot_touch_the_run_that_two_resets_leave(cluster):
    cluster.latches.hold("working")
    (errs := cluster.latches.switch("retrying-errs")).touch()
    old = cluster.engine.start(flows.busy())
    cluster.wait_for_attempts(run=old.run_id, node="working")
    due = [cluster.wait_for_state(old, "retrying", State.BACKOFF), cluster.node(old, "sleep")]
    old_child = cluster.engine.run(cluster.node(old, "gated").info.child)
    errs.unlink()
    cluster.latches.hold("first")

    with ThreadPoolExecutor() as pool:
        operators = [cluster.client().run(old.workflow_id) for _ in range(2)]
        reports = list(pool.map(lambda run: run.reset("first"), operators))
    cluster.latches.release("working")
    cluster.ledger.wait_for("returned", timeout=PATIENCE, run=old.run_id, node="working")
    in_two_hours = cluster.client()
    insides.jump(in_two_hours, hours(2))
    in_two_hours.commit(Wake([(old.run_id, node.seq) for node in due]))

    stored = cluster.check()
    [new] = [stored[report.run_id] for report in reports if stored[report.run_id].row.status is Status.RUNNING]
    assert {new.node(name).state for name in ("working", "retrying", "sleep", "gated")} == {State.PENDING}
    assert (stored[old.run_id].row.status, old_child.status) == (Status.TERMINATED, Status.TERMINATED)
    cluster.latches.release("first")
    cluster.wait_for_state(cluster.engine.run(old.workflow_id, new.row.id), "working", State.SUCCEEDED)
    assert cluster.check()[old.run_id].node("working").state is State.CANCELED


def test_a_reset_parent_takes_the_result_of_a_child_that_outlived_it(cluster):
    cluster.latches.hold("in-child")
    run = cluster.engine.start(flows.parent())
    child = cluster.engine.run(cluster.wait_for_state(run, "child", State.WAITING).info.child)
    run.terminate()
    cluster.latches.release("in-child")
    assert child.wait(LONG).closed_at > run.row().closed_at

    again = cluster.engine.run(run.workflow_id, run.reset("later").run_id)
    again.signal(flows.go, 1)

    assert again.result(LONG) == child.result()
    assert cluster.ledger.count("attempt", node="in-child") == 1
    cluster.check()


def test_retrying_failed_branches_keeps_the_good_one_and_runs_the_join_once(cluster):
    broken = [cluster.latches.switch(f"{name}-fails") for name in "bc"]
    for switch in broken:
        switch.touch()
    cluster.latches.hold(*"abc")
    run = cluster.engine.start(flows.three_branches())
    cluster.wait_for_attempts(3, run=run.run_id)
    cluster.latches.release()
    status = run.wait(LONG).status
    for switch in broken:
        switch.unlink()
    assert (status, cluster.node(run, "j").state) == (Status.FAILED, State.SKIPPED)

    again = run.retry()

    assert again.result(LONG) == 1
    assert [cluster.attempts(again, name) for name in "abcj"] == [[], [1], [1], [1]]
    assert State.SKIPPED not in {node.state for node in cluster.check()[again.run_id].nodes.values()}


def test_a_cancel_stops_a_growing_tree_in_one_transaction_at_any_moment(cluster):
    def cancel_after(delay):
        run = cluster.engine.start(flows.tree(3))
        eventually(lambda: not delay or run.row().info.children, PATIENCE)
        time.sleep(delay)
        assert run.cancel()
        assert run.wait(LONG).status is Status.CANCELED
        return run

    # The first is canceled before it can grow. The rest are canceled at a spread of moments while they grow.
    cluster.latches.hold("grow")
    seedling = cluster.engine.start(flows.tree(3))
    cluster.wait_for_attempts(run=seedling.run_id)
    assert seedling.cancel()
    cluster.latches.release("grow")
    seedling.wait(LONG)
    moments = random.Random(0)
    with ThreadPoolExecutor(4) as pool:
        roots = [seedling, *pool.map(cancel_after, (max(moments.uniform(-0.005, 0.04), 0) for _ in range(200)))]

    trees = defaultdict(list)
    for stored in cluster.check().values():
        trees[stored.row.root_workflow_id].append(stored)
    for root in roots:
        assert {run.row.status for run in trees[root.workflow_id]} == {Status.CANCELED}
        assert len({stop.at for run in trees[root.workflow_id] for stop in run.events(EventType.RUN_STOPPING)}) == 1
    assert len({len(trees[root.workflow_id]) for root in roots}) > 1


def test_twenty_starters_of_one_id_get_one_run_though_the_first_dies_before_its_commit(cluster):
    def start(client):
        try:
            return client.start(flows.gated(), id="contested").run_id, True
        except AlreadyStarted as refusal:
            return refusal.run_id, False

    first = cluster.processes.python("-c", UNCOMMITTED_START, env=cluster.env)
    first.wait_for_output("Started", PATIENCE)
    with ThreadPoolExecutor(19) as pool:
        replies = pool.map(start, [cluster.client() for _ in range(19)])
        eventually(lambda: cluster.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'transactionid'"), PATIENCE)
        first.kill()
        run_ids, created = zip(*replies, strict=True)

    assert sum(created) == 1
    assert {id for id, run in cluster.check().items() if run.row.workflow_id == "contested"} == set(run_ids)
    assert run_ids[0] not in first.output
