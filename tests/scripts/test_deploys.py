import secrets
import time

import pytest

from orchestrator import Orchestrator, Steps, StillRunning, current_script, days, minutes, race, script, seconds
from orchestrator import side_effect as effect
from tests.scripts import releases
from tests.scripts.steps import add, deploy, double, go, note, quadruple, texts
from tests.support.waiting import eventually


def release(steps):
    @script(name="flow")
    def flow() -> Steps[str]:
        first = yield steps()
        yield go.wait()
        return (yield from note(f"after {first}"))

    return flow


LONG = "x" * 500


@pytest.mark.parametrize(
    ("old", "new", "sides"),
    [
        (lambda: double(1), lambda: note("a"), r'has task double\(\{"value":1\}\).*yields task note\(\{"text":"a"\}\)'),
        (lambda: double(1), lambda: double(2), r'"value":1.*"value":2'),
        (lambda: double(1), lambda: quadruple(1), "has task double.*yields child quadruple"),
        (lambda: note(LONG + "a"), lambda: note(LONG + "b"), 'xa".*xb"'),
        (lambda: [double(1), double(2)], lambda: [double(2), double(1)], r'"value":1.*"value":2'),
        (lambda: [double(1), [double(2)]], lambda: [[double(1), double(2)]], "parallel of 1.*parallel of 2"),
        (lambda: [double(1), double(2)], lambda: race(double(1), double(2)), "parallel of 2.*race of 2"),
        (lambda: lambda: secrets.token_hex(), lambda: lambda: time.time(), "token_hex.*time"),
        (lambda: effect(lambda: 1).named("one"), lambda: effect(lambda: 2).named("two"), "one.*two"),
    ],
)
def test_a_mismatch_blocks_the_run_with_both_sides_until_the_old_code_is_back(workflows, old, new, sides):
    run = workflows.start(release(old)())
    before = workflows.steps
    deploy(workflows, release(new))
    run.signal(go)
    with pytest.raises(StillRunning, match=rf"Mismatch.*At yield 1 .*{sides}.*test_deploys.py, line"):
        run.result()
    assert workflows.steps == before
    deploy(workflows, release(old))
    workflows.advance(minutes(1))
    assert run.result().startswith("after")
    assert workflows.steps == [*before, "note"]


def test_options_and_durations_may_change_with_runs_in_flight(workflows):
    run = workflows.start(release(lambda: [double(1), days(1)])())
    deploy(workflows, release(lambda: [double(1).options(queue="other").undo(double(0)), days(9)]))
    run.signal(go)
    assert run.result(timeout=days(2)) == "after [2, None]"


def test_a_reset_mends_a_mismatch_by_going_on_with_the_new_code(workflows):
    run = workflows.start(release(lambda: double(1))())
    deploy(workflows, release(lambda: note("new")))
    run.signal(go)
    assert run.row().blocked
    run.reset("double")
    assert run.result() == "after new"


def test_removing_a_handler_that_the_history_used_is_a_mismatch(workflows):
    run = workflows.start(release(lambda: current_script().on(add, lambda value: None) or double(1))())
    run.signal(add, 1)
    deploy(workflows, release(lambda: double(1)))
    run.signal(go)
    assert "handles the signal 'add', but the code has no handler" in run.row().blocked


def test_a_version_flag_keeps_each_run_on_the_path_that_it_began(workflows):
    def version(flagged):
        @script(name="flow")
        def flow(who: str) -> Steps[None]:
            yield go.wait()
            for _ in range(2):
                new = flagged and current_script().version("new-text")
                yield note(f"{who} {'new' if new else 'old'}")
                yield go.wait()

        return flow

    old = version(flagged=False)
    passed, before = workflows.start(old("passed")), workflows.start(old("before"))
    passed.signal(go)
    deploy(workflows, version(flagged=True))
    for run, signals in ((passed, 2), (before, 3), (workflows.start(old("fresh")), 3)):
        for _ in range(signals):
            run.signal(go)
        run.result()
    assert texts(workflows) == ["passed old"] * 2 + ["before new"] * 2 + ["fresh new"] * 2


def test_real_workers_block_an_unflagged_change_and_finish_old_and_new_runs_of_a_flagged_one(
    processes, cluster_env, ledger
):
    def worker(name):
        return processes.orchestrator("worker", releases.__name__, env={**cluster_env, "TEST_RELEASE": name})

    settings = {name.removeprefix("ORCHESTRATOR_").lower(): value for name, value in cluster_env.items()}
    with Orchestrator(releases, **{**settings, "lease_seconds": 3}) as engine:
        processes.orchestrator("beat", env=cluster_env)
        running = worker("first")
        rolled_back, carried = engine.start(releases.released()), engine.start(releases.released())
        eventually(lambda: all(run.row().info.gates for run in (rolled_back, carried)), 60)
        running.stop()

        running = worker("unflagged")
        rolled_back.signal(go)
        reason = eventually(lambda: rolled_back.row().blocked, 60)
        assert '"charge"' in reason
        assert '"screen"' in reason
        running.stop()

        running = worker("first")
        assert rolled_back.result(seconds(90)) == ["charge", "ship"]
        running.stop()

        worker("flagged")
        carried.signal(go)
        assert carried.result(seconds(60)) == ["charge", "ship"]
        assert engine.start(releases.released(), signal=go).result(seconds(60)) == ["screen", "charge", "ship"]
    assert (ledger.count(release="unflagged"), ledger.count("charge")) == (0, 3)


def _one_then_two(low, high):
    return [(yield lambda: abs(1)), (yield lambda: abs(2))]


def _two_then_one(low, high):
    return [(yield lambda: abs(2)), (yield lambda: abs(1))][::-1]


def _one_then_three(low, high):
    return [(yield lambda: abs(1)), (yield lambda: abs(3))]


def _low_then_high(low, high):
    return [(yield lambda: low), (yield lambda: high)]


def _high_then_low(low, high):
    return [(yield lambda: high), (yield lambda: low)][::-1]


@pytest.mark.parametrize(
    ("before", "after", "blocks"),
    [
        (_one_then_two, _two_then_one, True),
        (_low_then_high, _high_then_low, True),
        (_one_then_two, _one_then_three, False),
    ],
)
def test_lambdas_that_change_places_block_the_run_but_an_edited_one_does_not(workflows, before, after, blocks):
    def release(steps):
        @script(name="drawing")
        def drawing() -> Steps[list[int]]:
            drawn = yield from steps(1, 2)
            yield go.wait()
            return drawn

        return drawing

    run = workflows.start(release(before)())
    deploy(workflows, release(after))
    run.signal(go)
    if blocks:
        assert "but the code now yields another lambda" in run.row().blocked
    else:
        assert run.result() == [1, 2]
