from contextlib import suppress

import pytest

from orchestrator import Fail, RunFailed, Status, Steps, StepSkipped, current_script, hours, script
from tests.scripts.steps import add, deploy, double, go, note, texts, unnote


@script(id="flow")
def flow() -> Steps[str]:
    first = yield from note(str(current_script().uuid()))
    value = 0
    with suppress(StepSkipped):
        value = yield from double(1)
    current_script().publish("value", value)
    yield from note(f"got {value}")
    return f"{first} {value}"


def test_a_reset_keeps_earlier_outcomes_and_lets_the_script_take_another_path(workflows):
    run = workflows.start(flow())
    first, _ = run.result().split()
    workflows.stub(double, returns=7)
    report = run.reset("double")
    assert (report.kept, report.afresh) == (["note"], ["double", "note-2"])
    assert workflows.run("flow").result() == f"{first} 7"
    assert texts(workflows) == [first, "got 2", "got 7"]
    assert workflows.run("flow").query("value") == 7
    assert len({call.claim.key for call in workflows.calls(double)}) == 2


def test_a_reset_at_the_start_runs_everything_again(workflows):
    run = workflows.start(flow())
    result = run.result()
    run.reset("start")
    assert workflows.run("flow").result() != result
    assert workflows.steps == ["note", "double", "note"] * 2


def test_a_reset_delivers_later_signals_again_and_replays_earlier_ones(workflows):
    @script(id="listening")
    def listening() -> Steps[list[int]]:
        seen = []
        current_script().on(add, seen.append)
        yield hours(1)
        yield note(f"first {seen}")
        yield double(1)
        yield hours(1)
        return seen

    run = workflows.start(listening())
    run.signal(add, 1)
    workflows.advance(hours(1.5))
    run.signal(add, 2)
    assert run.reset("double").signals == ["add"]
    assert run.result() == [1, 2]
    assert texts(workflows) == ["first [1]"]


def test_a_reset_of_one_parallel_step_keeps_its_sibling(workflows):
    @script(id="pair")
    def pair() -> Steps[list[int | str]]:
        return (yield [note("a"), double(1)])

    run = workflows.start(pair())
    workflows.stub(double, returns=7)
    run.reset("double")
    assert workflows.run("pair").result() == ["a", 7]
    assert workflows.steps == ["note", "double", "double"]


def test_a_retry_runs_the_failed_step_and_whatever_was_undone(workflows):
    @script
    def saga() -> Steps[int]:
        yield note("kept")
        yield note("undone").undo(unnote("undone"))
        return (yield from double(1))

    workflows.fail(double)
    run = workflows.start(saga())
    with pytest.raises(RunFailed):
        run.result()
    workflows.mend()
    assert run.retry().result() == 2
    assert texts(workflows) == ["kept", "undone", "-undone", "undone"]


def test_a_retry_after_the_scripts_own_fail_decides_again_from_the_same_outcomes(workflows):
    def version(most):
        @script(name="picky")
        def picky() -> Steps[int]:
            if (value := (yield from double(2))) > most:
                raise Fail("too much")
            return value

        return picky

    run = workflows.start(version(3)())
    assert run.status is Status.FAILED
    deploy(workflows, version(4))
    assert run.retry().result() == 4
    assert workflows.steps == ["double"]


@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize(("given", "value"), [((), "0"), ((9,), "9")])
def test_a_skipped_step_raises_in_the_script_unless_it_is_given_a_result(workflows, failed, given, value):
    workflows.fail(double)
    run = workflows.start(flow())
    if failed:
        run.wait()
    assert run.skip("double", *given).result().split()[1] == value


def test_a_paused_script_makes_no_decision_until_it_is_resumed(workflows):
    @script
    def gated() -> Steps[str]:
        yield go.wait()
        current_script().stage("through")
        return (yield from note("after"))

    run = workflows.start(gated())
    run.pause()
    run.signal(go)
    workflows.advance(hours(1))
    assert (workflows.steps, run.query()) == ([], None)
    run.resume()
    assert (run.result(), run.query()) == ("after", "through")
