import pytest

from orchestrator import (
    Fail,
    Retry,
    RunFailed,
    Signal,
    Start,
    Status,
    Steps,
    Update,
    current,
    current_script,
    days,
    each,
    graph,
    race,
    script,
    task,
    until,
)
from orchestrator.testing import Fault

held: set[str] = set()
approved = Signal("approved")


@task
def hold(seat: str) -> None:
    held.add(seat)


@task
def release(seat: str) -> None:
    held.discard(seat)


@task
def confirm() -> None: ...


@graph(id="booking")
def booking(start: Start, in_doubt: bool) -> None:
    start.then(each(["a", "b"], lambda seat: hold(seat).undo(release(seat), in_doubt=in_doubt))).then(confirm())


def afresh(call):
    def scenario():
        held.clear()
        return call

    return scenario


def all_or_nothing(trial):
    assert held == ({"a", "b"} if trial.status is Status.COMPLETED else set())


def test_each_step_fails_in_each_way_in_turn(workflows):
    trials = workflows.check_saga(afresh(booking(in_doubt=True)), all_or_nothing)
    faults = [Fault.REFUSED, Fault.BEFORE_EFFECT, Fault.AFTER_EFFECT, Fault.SUCCEEDS_LATE]
    steps = [("hold", 1), ("hold", 2), ("confirm", 1)]
    assert [(t.task, t.occurrence, t.fault) for t in trials[1:]] == [(*step, f) for step in steps for f in faults]
    assert [trial.status for trial in trials] == [Status.COMPLETED] + [Status.FAILED] * 12
    assert trials[-1].steps == ["hold", "hold", "confirm", "release", "release"]
    assert workflows.result(booking(in_doubt=True)) is None


@pytest.mark.parametrize("invariant", [all_or_nothing, lambda trial: len(held) != 1])
def test_a_missing_in_doubt_undo_is_found_and_its_path_is_named(workflows, invariant):
    with pytest.raises(AssertionError, match="When hold fails after its effect, the run is FAILED"):
        workflows.check_saga(afresh(booking(in_doubt=False)), invariant)


def test_a_scenario_may_start_and_signal_a_script_itself(workflows):
    @script
    def approved_booking() -> Steps[None]:
        yield hold("a").undo(release("a"), in_doubt=True)
        yield approved.wait()
        yield hold("b").undo(release("b"), in_doubt=True)

    def scenario():
        held.clear()
        return workflows.start(approved_booking(), signal=approved)

    assert len(workflows.check_saga(scenario, all_or_nothing)) == 9


def test_a_step_that_never_gives_up_is_tried_again_after_its_effect(workflows):
    keys = []

    @task(retry=Retry(attempts=None))
    def deposit() -> None:
        keys.append(current().idempotency_key)

    @graph
    def depositing(start: Start) -> None:
        start.then(deposit())

    trials = workflows.check_saga(depositing, lambda trial: None)
    assert [(trial.fault, trial.status) for trial in trials[-2:]] == [
        (Fault.AFTER_EFFECT, Status.COMPLETED),
        (Fault.SUCCEEDS_LATE, Status.COMPLETED),
    ]
    assert keys[-1] == keys[-2] != keys[-3]


def test_an_undo_that_fails_is_reported(workflows):
    workflows.fail(release, Fail("gone"))
    with pytest.raises(AssertionError, match=r"is blocked: .*gone"):
        workflows.check_saga(afresh(booking(in_doubt=True)), lambda trial: None)


def test_the_scenario_must_complete_when_nothing_is_made_to_fail(workflows):
    workflows.fail(confirm)
    with pytest.raises(RunFailed):
        workflows.check_saga(afresh(booking(in_doubt=True)), all_or_nothing)


def test_a_step_that_succeeds_late_is_undone_with_its_result(workflows):
    @task
    def take(seat: str) -> str:
        held.add(seat)
        return seat

    @graph
    def taking(start: Start) -> None:
        start.then(take("a").undo(release))

    trials = workflows.check_saga(afresh(taking()), lambda trial: trial.fault is not Fault.SUCCEEDS_LATE or not held)
    assert (trials[-1].fault, trials[-1].status, trials[-1].steps) == (
        Fault.SUCCEEDS_LATE,
        "FAILED",
        ["take", "release"],
    )


def timeouts(trials):
    return [(t.task, t.occurrence, t.status, t.steps) for t in trials if t.fault is Fault.WAIT_TIMES_OUT]


def test_each_wait_times_out_in_turn(workflows):
    @graph
    def twice_approved(start: Start) -> None:
        first = start.then(hold("a").undo(release("a"), in_doubt=True)).then(approved.wait(days(1)))
        first.then(hold("b").undo(release("b"), in_doubt=True)).then(approved.wait(days(1)))

    def scenario():
        held.clear()
        run = workflows.start(twice_approved(), signal=approved)
        if run.status is Status.RUNNING:
            run.signal(approved)
        return run

    assert timeouts(workflows.check_saga(scenario, all_or_nothing)) == [
        ("approved", 1, "FAILED", ["hold", "release"]),
        ("approved", 2, "FAILED", ["hold", "hold", "release", "release"]),
    ]


@pytest.mark.parametrize("form", ["race", "until"])
def test_a_script_that_ignores_a_timeout_is_found(workflows, form):
    @script
    def careless() -> Steps[None]:
        yield hold("a").undo(release("a"), in_doubt=True)
        if form == "race":
            came = (yield race(approved.wait(), days(1))).index == 0
        else:
            heard = []
            current_script().on(approved, heard.append)
            came = yield until(lambda: heard, days(1))
        if came:
            yield hold("b").undo(release("b"), in_doubt=True)

    def scenario():
        held.clear()
        return workflows.start(careless(), signal=approved)

    with pytest.raises(AssertionError, match="When approved does not come in time, the run is COMPLETED after: hold"):
        workflows.check_saga(scenario, all_or_nothing)


def test_a_wait_for_a_signal_that_a_child_sends_times_out_too(workflows):
    @graph
    def approver(start: Start) -> None:
        start.then(confirm()).then(approved.send_to_parent())

    @graph
    def asking(start: Start) -> None:
        start.then(approver().detached()).then(approved.wait(days(1)))

    [(signal, _, status, _)] = timeouts(workflows.check_saga(asking, lambda trial: None))
    assert (signal, status) == ("approved", "FAILED")


def test_an_update_that_the_scenario_waits_for_is_not_kept_back(workflows):
    decide = Update("decide", bool, bool)

    @script(id="deciding")
    def deciding() -> Steps[None]:
        heard = []
        current_script().on(decide, lambda yes: heard.append(yes) or yes)
        yield until(lambda: heard, days(1))

    def scenario():
        run = workflows.start(deciding())
        run.update(decide, True)
        return run

    assert len(workflows.check_saga(scenario, lambda trial: None)) == 1
    assert workflows.count(status="RUNNING") == 0
