import pytest

from orchestrator import Node, Orchestrator, Start, Status, current, graph, seconds, task, wake_up
from tests.engine.steps import PATIENCE, ending, fail, go, number, states, step, undoable
from tests.support.waiting import eventually


@graph(id="child-{name}")
def child(start: Start, name: str) -> Node[int]:
    return start.then(undoable(name)).then(number.wait())


@graph(id="level-{depth}")
def level(start: Start, depth: int) -> Node[int]:
    return start.then(level(depth - 1)) if depth else start.then(number.wait())


def test_cancel_compensates_the_child_before_its_parent(stored, calls):
    @graph
    def parent(start: Start) -> None:
        start.then(undoable("parent")).then(child("a"))

    run = stored.start(parent())
    run.cancel()
    assert (run.status, stored.run("child-a").status) == (Status.CANCELED, Status.CANCELED)
    assert calls == ["parent", "a", "undo a", "undo parent"]


@pytest.mark.parametrize(
    ("policy", "status"),
    [("terminate", Status.TERMINATED), ("request_cancel", Status.CANCELED), ("abandon", Status.RUNNING)],
)
@pytest.mark.parametrize("waits", [True, False])
def test_a_close_applies_each_open_childs_policy(engine, policy, status, waits):
    @graph
    def parent(start: Start) -> None:
        start.then((child("a") if waits else child("a").detached()).options(on_close=policy))

    run = engine.start(parent())
    if waits:
        run.terminate()
    assert run.status is not Status.RUNNING
    assert engine.run("child-a").status is status


def test_a_terminated_child_fails_its_parent(engine):
    @graph
    def parent(start: Start) -> None:
        start.then(child("a"))

    run = engine.start(parent())
    engine.run("child-a").terminate("by hand")
    assert "'child-a' ended TERMINATED: Terminated: by hand" in ending(run).failure.message


def test_a_child_whose_id_is_taken_fails_its_node(engine):
    @graph
    def parent(start: Start) -> None:
        start.then(child("a"))

    engine.start(child("a"))
    assert ending(engine.start(parent())).failure.type == "AlreadyStarted"


def test_a_handlers_children_exist_only_if_its_attempt_commits(engine):
    @task
    def spawn() -> None:
        current().start_child(child(f"attempt{current().attempt}"))
        if current().attempt == 1:
            raise OSError

    @task
    def hurry() -> list[str]:
        waiting = current().children(status=Status.RUNNING, workflow="child")
        for one in waiting:
            current().signal(one.workflow_id, number, 4)
        return [one.workflow_id for one in waiting]

    @graph
    def parent(start: Start) -> Node[list[str]]:
        return start.then(spawn()).then(hurry())

    assert engine.start(parent()).result() == ["child-attempt2"]
    assert engine.run("child-attempt2").result() == 4


def test_wake_ups_merge_and_none_is_lost(engine):
    @graph(id="caller-{name}")
    def caller(start: Start, name: str) -> None:
        start.then(go.wait()).then(wake_up.send_to_parent())

    @graph
    def parent(start: Start) -> None:
        for name in "abcd":
            start.then(caller(name).detached())
        start.then(go.wait()).then(wake_up.wait().named("first")).then(wake_up.wait().named("second"))

    run = engine.start(parent())
    engine.run("caller-a").signal(go)
    engine.run("caller-b").signal(go)
    run.signal(go)
    assert (states(run)["first"], states(run)["second"]) == ("succeeded", "waiting")
    engine.run("caller-c").signal(go)
    assert run.status is Status.COMPLETED
    engine.run("caller-d").signal(go)
    assert engine.run("caller-d").status is Status.COMPLETED


def test_a_failure_deep_down_reaches_the_top_with_its_cause(engine):
    @graph
    def falling(start: Start, depth: int) -> None:
        start.then(falling(depth - 1) if depth else fail("bottom")).then(step("never"))

    failure = ending(engine.start(falling(50))).failure
    assert "bottom failed" in failure.message and len(failure.message) < 200


@pytest.mark.parametrize("canceled", [False, True])
def test_a_hierarchy_a_thousand_deep_needs_one_worker_slot(tmp_path, canceled):
    with Orchestrator(level, database_url=f"sqlite:///{tmp_path}/deep.db") as engine, engine.running(concurrency=1):
        top, bottom = engine.start(level(1000)), engine.run("level-0")
        eventually(lambda: states(bottom) == {"number": "waiting"}, timeout=150, ignoring=LookupError)
        if canceled:
            top.cancel()
            assert (ending(top).status, bottom.wait(seconds(0)).status) == (Status.CANCELED, Status.CANCELED)
        else:
            bottom.signal(number, 7)
            assert top.result(PATIENCE) == 7
