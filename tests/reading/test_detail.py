"""A run's detail, graph, nodes and history."""

import threading
from datetime import timedelta

import pytest

from orchestrator import Invalid, NotFound, Orchestrator, Status, minutes, seconds
from orchestrator.client.reading import detail
from tests.reading import flows
from tests.reading.pages import every


def states(run, **options):
    return {node.id: node.state for node in every(run.graph, "nodes", **options)}


def test_the_detail_has_the_operators_fields(engine):
    run = engine.start(flows.order(7, "gift"), tags={"vip": True})
    run.signal(flows.amount, 30)
    run.signal(flows.amount, 40)
    run.result()
    shown = run.describe().model_dump(mode="json")
    wanted = {
        "workflowId": "order-7",
        "status": "COMPLETED",
        "taskQueue": "default",
        "firstRunId": run.run_id,
        "continuedFromRunId": None,
        "historyLength": len(run.history().items),
        "input": ["7", '"gift"'],
        "result": ["14"],
        "failure": None,
        "pendingActivities": [],
        "pendingChildren": [],
        "pendingWorkflowTask": None,
        "stage": "PLACED",
        "tags": {"vip": True},
        "unconsumedSignals": {"amount": 1},
        "waitingFor": None,
        "truncated": False,
    }
    assert {name: shown[name] for name in wanted} == wanted
    assert shown["executionTimeouts"]["workflowRunTimeout"] == "PT10M"
    assert [(one["input"], one["consumed"]) for one in shown["signals"]] == [(["30"], True), (["40"], False)]
    assert [(a["type"], a["state"], a["attempt"], a["input"], a["result"]) for a in shown["activities"]] == [
        ("do", "completed", 1, ['"placed"'], ['"placed"']),
        ("double", "completed", 1, ["7"], ["14"]),
    ]
    timers = [(t["timerId"], t["duration"], bool(t["firedTime"]), bool(t["canceledTime"])) for t in shown["timers"]]
    assert timers == [("amount", "PT1M", False, True), ("sleep", "PT5S", True, False)]


def test_a_reset_event_id_goes_back_to_before_its_task(engine, calls):
    first = engine.start(flows.order(1))
    first.result()
    placed, check, _ = first.describe().activities
    assert placed.reset_event_id is None
    engine.run("order-1").reset(event_id=check.reset_event_id)
    again = engine.run("order-1").describe()
    assert (again.first_run_id, again.reset_from_run_id) == (first.run_id, first.run_id)
    assert [(one.node, one.state) for one in again.activities] == [("placed", "completed")]
    assert again.waiting_for.startswith("Waiting for the signal amount until ")
    assert again.awaited_signals == ["amount"]
    assert calls == [("do", "placed")]


def test_continue_as_new_links_both_ways(engine):
    started = engine.start(flows.looping(1), id="loop")
    old, new = engine.run("loop", started.run_id).describe(), engine.run("loop").describe()
    assert (old.status, old.next_run_id) == (Status.CONTINUED_AS_NEW, new.run_id)
    assert new.continued_from_run_id == new.first_run_id == old.run_id
    assert [one.reset_event_id is None for one in new.activities] == [True, False]


def test_a_task_in_backoff_shows_its_error_and_its_next_attempt(engine):
    shown = engine.start(flows.retried(2)).describe()
    [pending] = shown.pending_activities
    assert (pending.attempt, pending.max_attempts, pending.last_failure.message) == (2, 30, "attempt 1")
    assert pending.next_attempt_time >= shown.start_time + minutes(1)
    assert shown.waiting_for.startswith("Waiting for attempt 2 of flaky at ")
    assert shown.waiting_for.endswith("after ValueError: attempt 1.")


def test_a_node_has_every_attempts_error_with_its_traceback(engine):
    run = engine.start(flows.retried(25))
    run.result()
    node = run.node("flaky")
    assert [error.failure.message for error in node.errors] == [f"attempt {n}" for n in range(1, 26)]
    assert all("in flaky" in error.failure.traceback for error in node.errors)
    assert [attempt.failure is None for attempt in node.attempts] == [False] * 25 + [True]
    assert (node.input, node.output) == ({"failures": 25}, 26)
    with pytest.raises(NotFound, match="Did you mean 'flaky'"):
        run.node("flakey")


def test_parents_and_children_point_to_each_other(engine):
    parent = engine.start(flows.family(2), id="parent").describe()
    [child] = parent.pending_children
    assert (child.type, child.parent_close_policy, parent.child_count) == ("gated", "terminate", 2)
    assert parent.waiting_for == f"Waiting for the child workflow {child.workflow_id}."
    link = engine.run(child.workflow_id).describe().parent
    assert (link.workflow_id, link.run_id) == ("parent", parent.run_id)


def test_a_wide_map_gives_a_count_and_one_error(memory):
    said = memory.start(flows.struggling(10, 6)).describe().waiting_for
    assert said.startswith(
        "Waiting for the map all, with 6 of its 10 items under way (one waits for attempt 2 of all[0]"
    )
    assert said.count("ValueError: attempt 1") == 1


def test_a_narrow_map_names_its_items(memory):
    said = memory.start(flows.struggling(10, 2)).describe().waiting_for
    assert "attempt 2 of all[0]" in said and "attempt 2 of all[1]" in said


def test_a_map_is_counted_whole_in_a_run_that_is_cut_short(memory, monkeypatch):
    monkeypatch.setattr(detail, "FIRST_NODES", 2)
    monkeypatch.setattr(detail, "NOTABLE_NODES", 5)
    said = memory.start(flows.scattered(30, True)).describe().waiting_for
    assert said == "Waiting for the map all, with 30 of its 30 items under way."
    assert memory.start(flows.scattered(30, False)).describe().waiting_for.endswith("; and for at least 3 more.")


def test_waits_past_the_third_are_counted(memory):
    assert memory.start(flows.scattered(8, False)).describe().waiting_for.endswith("; and for 5 more.")


def test_a_wide_map_that_nobody_serves_says_so(database_url):
    with Orchestrator(flows, database_url=database_url) as idle:
        said = idle.start(flows.scattered(5, True)).describe().waiting_for
    assert said == "Waiting for the map all, with 5 of its 5 items under way, but no worker serves queue far."


def test_a_paused_or_delayed_run_says_so(memory):
    assert "the delayed start of workflow quick" in memory.start(flows.quick(), delay=minutes(5)).describe().waiting_for
    run = memory.start(flows.sleepy())
    assert run.describe().waiting_for.startswith("Waiting for the timer sleep until")
    run.pause()
    assert run.describe().waiting_for.startswith("Paused")


def test_a_blocked_undo_is_listed_and_the_detail_shows_what_was_undone(engine):
    flows.broken.update({"z", "una"})
    run = engine.start(flows.saga())
    run.signal(flows.go)
    shown = run.describe()
    assert shown.waiting_for == "Blocked until an operator retries or skips it: Fail in undo:a: a cannot be reversed."
    assert (shown.ending, sorted(shown.undone)) == (Status.FAILED, ["items[0]", "items[1]"])
    assert [row.run_id for row in engine.list(blocked=True).items] == [run.run_id]
    assert engine.fleet().blocked_count == 1


def test_a_step_that_ran_out_of_attempts_is_in_doubt(memory):
    run = memory.start(flows.retried(99))
    run.wait()
    assert run.describe().may_have_run == ["flaky"]


def test_a_declared_undo_is_pending_and_then_skipped(engine):
    run = engine.start(flows.saga())
    undos = ["undo:a", "undo:items[0]", "undo:items[1]"]
    assert [states(run)[name] for name in undos] == ["pending"] * 3
    assert run.node("undo:a").input == {"name": "a"}
    run.signal(flows.go)
    assert [states(run, limit=2)[name] for name in undos] == ["skipped"] * 3
    assert states(run, fold=True)["undo:items"] == "skipped"


def test_a_folded_graph_counts_items_and_their_undos(engine):
    run = engine.start(flows.saga(5))
    run.cancel()
    nodes = {node.id: node for node in every(run.graph, "nodes", fold=True, limit=2)}
    assert not [name for name in nodes if "[" in name]
    assert {source for node in nodes.values() for source in node.depends_on} <= nodes.keys()
    for name in ("items", "undo:items"):
        assert (nodes[name].state, nodes[name].items.total) == ("succeeded", 5)
        assert nodes[name].items.states == {"succeeded": 5}
    assert (nodes["undo:a"].state, nodes["undo:a"].role, nodes["undo:a"].owner) == ("succeeded", "undo", "a")


def test_edges_keep_their_conditions_across_pages(engine):
    run = engine.start(flows.order(1))
    nodes = {node.id: node for node in every(run.graph, "nodes", limit=1)}
    assert nodes["stage"].depends_on == []
    assert [(edge.source, edge.on) for edge in nodes["check"].edges] == [("amount", "timedOut")]
    assert (nodes["any_of"].join, nodes["any_of"].depends_on) == ("any", ["amount", "check"])
    assert nodes["placed"].output == "placed"
    assert nodes["amount"].due_time == nodes["amount"].scheduled_time + minutes(1)


def test_a_large_run_is_cut_short_but_still_says_what_it_waits_for(engine, monkeypatch):
    monkeypatch.setattr(detail, "FIRST_NODES", 2)
    run = engine.start(flows.wide(30))
    shown = run.describe()
    assert (shown.truncated, shown.node_count, shown.waiting_for) == (True, 34, "Waiting for the signal go.")
    assert [one.node for one in shown.activities] == ["numbers"]
    assert run.node("echo").input == {"value": list(range(0, 60, 2))}


def test_payloads_past_the_budget_are_left_out_of_lists_but_not_of_their_node(engine):
    run = engine.start(flows.heavy(150))
    omitted = [False] * 139 + [True] * 11
    assert [one.payload_omitted for one in run.describe().activities] == omitted
    assert [node.output_omitted for node in run.graph().nodes] == [True, *omitted]
    assert len(run.node("texts[149]").output) == 60_000


def test_history_pages_run_in_both_directions(engine):
    run = engine.start(flows.wide(30))
    run.cancel("Not needed.")
    events = every(run.history, limit=77)
    assert [event.event_id for event in events] == list(range(1, run.row().events + 1))
    assert every(run.history, limit=77, newest_first=True) == events[::-1]
    assert [event.detail for event in events if event.type == "operator"] == ["cancel: Not needed."]
    with pytest.raises(Invalid, match="cursor"):
        engine.start(flows.quick()).history(cursor=run.history(limit=1).next_cursor)


def test_a_stream_resumes_without_gap_or_repeat_and_ends_with_the_run(database_url):
    with Orchestrator(flows, database_url=database_url) as engine, engine.running():
        run = engine.start(flows.wide(40))
        seen = []
        for event in run.events():
            seen.append(event)
            if event.node == "go":
                break
        rest = run.events(seen[-1].event_id, idle=timedelta(milliseconds=10))
        assert next(rest) is None
        sender = threading.Thread(target=run.signal, args=[flows.go])
        sender.start()
        seen += filter(None, rest)
        sender.join()
        assert seen == run.history().items
        assert seen[-1].type == "runClosed"
        assert list(run.events(10**12)) == []


@pytest.mark.parametrize("read", ["describe", "graph", "history", "children", "events"])
def test_an_unknown_run_is_not_found_at_the_call(memory, read):
    memory.run("later").signal(flows.go, keep=True)
    with pytest.raises(NotFound):
        getattr(memory.run("later"), read)()


def test_a_timed_out_task_is_told_from_a_failed_one(tmp_path):
    graph = {"tasks": [{"id": "slow", "action": "slow", "timeout": 0.05, "retry": {"attempts": 1}}]}
    with Orchestrator(flows, database_url=f"sqlite:///{tmp_path}/runs.db") as engine, engine.running():
        run = engine.start_graph(graph)
        run.wait(seconds(30))
        flows.release.set()
        assert run.describe().activities[0].state == engine.list().items[0].last_activity_state == "timed_out"
