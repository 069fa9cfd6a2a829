"""Pause, resume, retry and skip."""

import pytest

from orchestrator import (
    Conflict,
    Fail,
    Node,
    Retry,
    Start,
    Status,
    Steps,
    all_of,
    current,
    days,
    each,
    graph,
    hours,
    script,
    task,
)
from tests.engine.steps import broken, do, ending, go, keys, states, step, undoable


@graph(id="it")
def chain(start: Start) -> Node[str]:
    first = start.then(go.wait()).then(step("a").options(retry=Retry(delay=days(1))))
    return first.then(do(first.out).named("b"))


def test_a_paused_run_takes_signals_but_starts_nothing(stored, calls):
    run = stored.start(chain())
    assert (run.pause("looking"), run.pause()) == (True, False)
    run.signal(go)
    assert (states(run)["a"], calls) == ("held", [])
    assert (run.resume(), run.result()) == (True, "a")


def test_a_paused_run_can_be_canceled(engine):
    run = engine.start(chain())
    run.pause()
    run.signal(go)
    run.cancel()
    assert run.status is Status.CANCELED


def test_a_backing_off_node_is_retried_now_in_the_same_run(engine):
    broken["a"] = OSError()
    run = engine.start(chain(), signal=go)
    broken.clear()
    assert run.retry().run_id == run.run_id
    assert run.result(hours(0)) == "a"
    with pytest.raises(Conflict, match="no failure to retry"):
        run.retry()


def test_a_retry_of_failed_branches_reruns_only_those(stored, calls):
    @graph
    def flow(start: Start) -> Node[str]:
        return all_of(*(start.then(step(name)) for name in "abc")).then(step("join"))

    broken.update(b=Fail("b"), c=Fail("c"))
    old = stored.start(flow())
    ending(old)
    broken.clear()
    calls.clear()
    assert old.retry().result() == "join"
    assert (sorted(calls), old.row().status) == (["b", "c", "join"], Status.FAILED)


def test_a_retry_does_not_wait_again_for_the_gate_in_front(engine):
    broken["a"] = Fail("no")
    run = engine.start(chain(), signal=go)
    broken.clear()
    assert run.retry().result(hours(0)) == "a"


def test_a_retry_of_a_map_keeps_the_items_that_succeeded(engine, calls):
    @graph
    def flow(start: Start) -> Node[list[str]]:
        return start.then(each(list("abc"), do, limit=1))

    broken["b"] = Fail("no")
    run = engine.start(flow())
    broken.clear()
    assert (run.retry().result(), calls) == (["a", "b", "c"], ["a", "b", "b", "c"])


@pytest.mark.parametrize("error", [OSError("backing off"), Fail("failed")])
def test_a_node_is_skipped_with_a_given_result(engine, error):
    broken["a"] = error
    run = engine.start(chain(), signal=go)
    assert run.skip("a", "given").result() == "given"


def test_a_skip_without_a_result_skips_what_needs_the_node(engine):
    run = engine.start(chain())
    run.skip("go")
    assert states(run) == {"go": "skipped", "a": "skipped", "b": "skipped"}


def test_skipping_a_node_ahead_of_its_turn_lets_nothing_run_early(engine, calls):
    run = engine.start(chain())
    run.skip("a", "given")
    assert calls == []
    run.signal(go)
    assert (run.result(), calls) == ("given", ["given"])
    with pytest.raises(Conflict, match="already ended"):
        run.skip("b")


def test_a_retry_keeps_the_key_of_a_step_in_doubt_and_a_skip_that_is_still_ahead(engine, calls):
    broken["a"] = OSError()
    run = engine.start(chain())
    run.skip("b", "by hand")
    run.signal(go)
    ending(run)
    broken.clear()
    assert (run.retry().result(), calls, len(set(keys["a"]))) == ("by hand", ["a"] * 4, 1)


@graph(id="child-{name}")
def child(start: Start, name: str) -> None:
    start.then(step(f"pay {name}")).then(go.wait()).then(step(f"mail {name}"))


def test_a_retry_of_a_parent_goes_on_with_its_failed_and_canceled_children(stored, calls):
    @graph
    def parent(start: Start) -> None:
        start.then(each(["x", "y"], child)).then(step("end"))

    broken["mail x"] = Fail("no")
    run = stored.start(parent())
    stored.run("child-x").signal(go)
    assert (ending(run).status, stored.run("child-y").status) == (Status.FAILED, Status.CANCELED)
    broken.clear()
    again = run.retry()
    stored.run("child-y").signal(go)
    again.result()
    assert calls == ["pay x", "pay y", "mail x", "mail x", "mail y", "end"]


def test_a_skipped_child_still_compensates(engine, calls):
    @graph
    def saga(start: Start) -> None:
        start.then(undoable("withdraw")).then(go.wait())

    @graph
    def parent(start: Start) -> None:
        start.then(saga())

    engine.start(parent()).skip("saga").result()
    assert calls == ["withdraw", "undo withdraw"]


def test_a_handlers_failed_signal_is_retried_without_the_handler(engine, calls):
    @task
    def pay() -> None:
        calls.append("pay")
        current().signal("child-late", go)

    @graph
    def flow(start: Start) -> None:
        start.then(pay())

    run = engine.start(flow())
    assert ending(run).failure.type == "NotFound"
    engine.start(child("late"))
    run.retry().result()
    assert calls == ["pay", "pay late", "mail late"]


def test_a_script_step_in_doubt_keeps_its_key_when_an_undone_step_is_run_again(engine):
    @script
    def transfer() -> Steps[None]:
        yield undoable("withdraw")
        yield step("deposit")

    broken["deposit"] = OSError()
    run = engine.start(transfer())
    ending(run)
    broken.clear()
    run.retry().result()
    assert (len(set(keys["withdraw"])), len(keys["deposit"]), len(set(keys["deposit"]))) == (2, 4, 1)
