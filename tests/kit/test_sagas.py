import pytest

from orchestrator import Fail, Retry, RunFailed, Signal, Start, Status, Steps, current, each, graph, script, task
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
    steps = [("hold", 1), ("hold", 2), ("confirm", 1)]
    assert [(t.task, t.occurrence, t.fault) for t in trials[1:]] == [(*step, f) for step in steps for f in Fault]
    assert [trial.status for trial in trials] == [Status.COMPLETED] + [Status.FAILED] * 9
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

    assert len(workflows.check_saga(scenario, all_or_nothing)) == 7


def test_a_step_that_never_gives_up_is_tried_again_after_its_effect(workflows):
    keys = []

    @task(retry=Retry(attempts=None))
    def deposit() -> None:
        keys.append(current().idempotency_key)

    @graph
    def depositing(start: Start) -> None:
        start.then(deposit())

    trials = workflows.check_saga(depositing, lambda trial: None)
    assert (trials[-1].fault, trials[-1].status) == (Fault.AFTER_EFFECT, Status.COMPLETED)
    assert keys[-1] == keys[-2] != keys[-3]


def test_an_undo_that_fails_is_reported(workflows):
    workflows.fail(release, Fail("gone"))
    with pytest.raises(AssertionError, match=r"is blocked: .*gone"):
        workflows.check_saga(afresh(booking(in_doubt=True)), lambda trial: None)


def test_the_scenario_must_complete_when_nothing_is_made_to_fail(workflows):
    workflows.fail(confirm)
    with pytest.raises(RunFailed):
        workflows.check_saga(afresh(booking(in_doubt=True)), all_or_nothing)
