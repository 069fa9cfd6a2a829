"""A wait that times out, and a race's loser that fails."""

import pytest

from orchestrator import (
    Fail,
    Node,
    Start,
    Status,
    all_of,
    any_of,
    current,
    days,
    each,
    graph,
    hours,
    settled,
    sleep,
    task,
)
from orchestrator.model.state import State
from tests.engine.steps import broken, do, ending, go, number, states, step, undoable
from tests.support.by_hand import ByHand


@pytest.mark.parametrize("returns", ["nothing", "the charge", "the last step"])
def test_a_timeout_that_nothing_handles_fails_the_run_and_undoes_it(stored, calls, returns):
    @graph
    def order(start: Start):
        paid = start.then(undoable("charge"))
        shipped = paid.then(go.wait(days(1))).then(step("ship"))
        return {"the charge": paid, "the last step": shipped}.get(returns)

    failed = ending(stored.start(order()))
    assert (failed.status, failed.failure.type, failed.failure.node) == (Status.FAILED, "SignalTimeout", "go")
    assert calls == ["charge", "undo charge"]


SHAPES = {
    "it ends the graph": (lambda start, gate: gate, None),
    "it is only compared": (lambda start, gate: gate.when(1).then(step("one")), None),
    "all_of needs it": (lambda start, gate: all_of(gate, start.then(step("a"))), None),
    "every racer timed out": (lambda start, gate: any_of(gate, start.then(go.wait(days(2)))).then(step("x")), None),
    "the other racer is skipped": (lambda start, gate: any_of(gate, start.then(step("a")).when("b")), None),
    "it settles alone": (lambda start, gate: settled(gate).then(step("x")), None),
    "one path has no join": (lambda start, gate: (any_of(gate, start.then(days(2))), gate.then(step("x"))), None),
    "timed_out": (lambda start, gate: (gate.then(step("x")), gate.timed_out.then(step("late"))), ["late"]),
    "failed": (
        lambda start, gate: (gate.then(step("x")), gate.failed.then(do(gate.failed.out.type))),
        ["SignalTimeout"],
    ),
    "any_of": (lambda start, gate: any_of(gate.then(step("x")), start.then(days(2))).then(step("on")), ["on"]),
    "settled": (lambda start, gate: settled(gate.then(step("x")), start.then(step("a"))).then(step("on")), ["a", "on"]),
    "an outer join": (lambda start, gate: any_of(any_of(gate), start.then(days(2))).then(step("on")), ["on"]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_timeout_is_a_failure_unless_a_branch_or_a_join_handles_it(engine, calls, shape):
    lay_out, expected = SHAPES[shape]

    @graph
    def flow(start: Start) -> None:
        lay_out(start, start.then(number.wait(days(1))))

    run = engine.start(flow())
    if expected is None:
        assert ending(run).failure.type == "SignalTimeout"
    else:
        run.result()
        assert calls == expected


def test_a_wait_in_a_map_that_times_out_fails_its_item(engine):
    @graph
    def votes(start: Start, errors: str):
        return start.then(each([1, 2], lambda _: number.wait(days(1)), errors=errors))

    assert ending(engine.start(votes("fail"), signal=number, payload=7)).failure.type == "SignalTimeout"
    first, second = engine.start(votes("collect"), signal=number, payload=7).result()
    assert (first["value"], second["failure"]["type"]) == (7, "SignalTimeout")


@pytest.mark.parametrize("through_a_join", [False, True])
def test_a_retry_waits_again_for_the_signal_that_did_not_come(engine, calls, through_a_join):
    @graph
    def flow(start: Start) -> Node[str]:
        gate = start.then(step("a")).then(go.wait(days(1)))
        return (any_of(gate) if through_a_join else gate).then(step("b"))

    run = engine.start(flow())
    ending(run)
    again = run.retry()
    again.signal(go)
    assert (again.result(), calls) == ("b", ["a", "b"])


def test_a_json_graph_fails_when_its_wait_times_out(engine):
    tasks = [{"id": "wait", "signal": "go", "timeout": "PT1H"}]
    assert ending(engine.start_graph({"tasks": tasks})).failure.type == "SignalTimeout"


LOSERS = {
    "a step": lambda start: start.then(sleep(hours(1))).then(step("slow")),
    "a chain": lambda start: start.then(sleep(hours(1))).then(step("slow")).then(step("never")),
    "a map": lambda start: start.then(sleep(hours(1))).then(each(["slow", "other"], do)),
    "an inner race": lambda start: any_of(start.then(sleep(hours(1))).then(step("slow"))),
}


@pytest.mark.parametrize("loser", LOSERS)
def test_a_loser_that_fails_after_the_race_is_won_is_only_recorded(stored, calls, loser):
    @graph
    def flow(start: Start) -> Node[str]:
        return any_of(LOSERS[loser](start), start.then(undoable("charge"))).then(step("ship"))

    broken["slow"] = Fail("late")
    run = stored.start(flow())
    assert run.result() == "ship"
    assert calls[:3] == ["charge", "ship", "slow"]
    assert "undo charge" not in calls and "never" not in calls
    assert State.FAILED in states(run).values()


@task
def tell_nobody() -> None:
    current().signal("nobody", go)


@pytest.mark.parametrize("teller", [tell_nobody, lambda: each([1], lambda _: tell_nobody())])
@pytest.mark.parametrize(("wins", "status"), [(False, Status.COMPLETED), (True, Status.FAILED)])
def test_a_signal_that_a_handler_asked_for_fails_the_run_only_if_it_did_not_lose(stored, teller, wins, status):
    @graph
    def flow(start: Start) -> None:
        any_of(
            start.then(step("slow").options(delay=hours(2))).then(teller()),
            start.then(hours(3 if wins else 1)).then(step("charge")),
        )

    run = stored.start(flow())
    run.wait()
    assert run.status is status


@graph
def race(start: Start, also_feeds: bool) -> None:
    slow = start.then(step("slow"))
    any_of(slow, start.then(step("fast")))
    if also_feeds:
        slow.then(step("other"))


def test_a_racer_that_fails_before_the_race_is_won_fails_the_run():
    hand = ByHand(race(False))
    hand.do("slow", State.FAILED)
    assert hand.run().status is Status.FAILED


def test_a_loser_that_something_else_needs_fails_the_run():
    hand = ByHand(race(True))
    hand.do("fast")
    hand.do("slow", State.FAILED)
    assert hand.run().status is Status.FAILED
