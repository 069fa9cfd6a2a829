from itertools import permutations, product

from orchestrator import Status
from orchestrator.model.commands import Finish, Outcome, Verdict
from orchestrator.model.events import EventType
from orchestrator.model.state import FINAL, State
from tests.faults import flows
from tests.faults.cluster import LONG
from tests.support import insides


def test_a_repeated_message_outcome_or_edge_counts_once(cluster):
    cluster.latches.hold("b")
    run = cluster.engine.start(flows.doubled_edge())
    a = cluster.wait_for_state(run, "a", State.SUCCEEDED)

    insides.send_message(cluster.engine, "act", [(run.run_id, a.seq)])
    again = cluster.engine.commit(Finish(run.run_id, a.seq, a.info.token, Outcome(Verdict.SUCCEEDED, "2")))
    cluster.engine.start(flows.single("behind-the-repeat")).result(LONG)

    assert not again.accepted
    assert cluster.check()[run.run_id].node("j").state is State.PENDING
    cluster.latches.release("b")
    run.result(LONG)
    assert [cluster.attempts(run, name) for name in "abj"] == [[1], [1], [1]]
    cluster.check()


def test_500_parents_that_finish_together_start_their_join_once(cluster):
    cluster.latches.hold("parent")
    run = cluster.engine.start(flows.fan_in(500))
    parents = cluster.wait_for_attempts(500, run=run.run_id)

    cluster.latches.release("parent")
    run.result(LONG)

    assert len({entry.pid for entry in parents}) == 2
    assert cluster.ledger.count("attempt", run=run.run_id) == 501
    assert len(cluster.check()[run.run_id].events(EventType.RUN_CLOSED)) == 1


def test_a_join_has_the_same_outcome_in_every_order_of_success_skip_and_failure(cluster):
    turns = ["turn0", "turn1", "turn2"]
    expected = {"all": State.SKIPPED, "any": State.SUCCEEDED, "settled": State.SUCCEEDED}
    cluster.latches.hold(*turns)
    cases = product(expected, permutations(["succeed", "skip", "fail"]))
    runs = [(join, cluster.engine.start(flows.joined(join, list(order)))) for join, order in cases]

    for latch in turns:
        cluster.latches.release(latch)
        for _, run in runs:
            cluster.wait_for_state(run, latch, *FINAL)

    for join, run in runs:
        run.result(LONG)
        assert cluster.node(run, "j").state is expected[join]
        assert cluster.attempts(run, "j") == ([] if join == "all" else [1])
    cluster.check()


def test_unused_undos_and_failure_branches_leave_nothing_waiting(cluster):
    run = cluster.engine.start(flows.guarded())
    run.result(LONG)

    assert [entry["node"] for entry in cluster.ledger.entries("attempt", run=run.run_id)] == ["a", "b", "c"]
    stored = cluster.check()[run.run_id]
    assert {stored.node(f"{name}-failed").state for name in "abc"} == {State.SKIPPED}


def test_children_timers_gates_retries_maps_and_scripts_need_no_reaper(cluster):
    cluster.engine.run("collector").signal(flows.go, 1, keep=True)
    run = cluster.engine.start(flows.everyday())

    assert run.result(LONG) == [1] * 50
    assert cluster.attempts(run, "retried") == [1, 2]
    assert cluster.sql("SELECT id FROM orchestrator_processes WHERE id LIKE 'reaper%'") == []
    assert cluster.check()[run.run_id].row.status is Status.COMPLETED
