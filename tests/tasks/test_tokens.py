"""A task that hands its work out is ended later, by its token."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from orchestrator import (
    CompleteLater,
    Conflict,
    Invalid,
    NotFound,
    RunFailed,
    Status,
    current,
    minutes,
    script,
    side_effect,
    task,
)
from orchestrator.cli import main
from orchestrator_web import create_app
from tests.faults import checker
from tests.support import insides
from tests.tasks.flows import Video, noted, publishing, render, tokens


def after(engine, duration):
    insides.run_until(engine, insides.now(engine) + duration)


def test_the_run_waits_with_its_slot_and_goes_on_with_the_first_result_that_fits(engine, database_url):
    run, behind = engine.start(publishing("a")), engine.start(publishing("b"))
    [token], detail = tokens, run.describe()
    assert "the work that render handed out" in detail.waiting_for
    assert [(one.token, one.attempt) for one in detail.pending_activities] == [(token, 1)]

    with pytest.raises(Invalid, match="result of render"):
        engine.complete_task(token, {"seconds": 3})
    assert engine.complete_task(f" {token}\n", Video(url="a", seconds=3))
    assert not engine.complete_task(token, Video(url="a", seconds=4))
    with pytest.raises(Conflict):
        engine.fail_task(token, "no")
    assert run.result() == 3
    assert asyncio.run(engine.aio.complete_task(tokens[1], {"url": "b"}))
    assert behind.result() == 1
    checker.check(database_url)


def test_a_client_without_the_code_checks_the_result_too(engine, stranger):
    run = engine.start(publishing("a"))
    with pytest.raises(Invalid, match="result of render"):
        stranger.complete_task(tokens[0], "a")
    assert stranger.complete_task(tokens[0], Video(url="a"))
    assert run.result() == 1


def test_a_large_result_arrives_whole(engine):
    run = engine.start(render("a"))
    engine.complete_task(tokens[0], Video(url="x" * 2_000_000))
    assert run.result().url == "x" * 2_000_000


def test_a_failure_is_retried_with_a_new_token(engine):
    run = engine.start(render("a"))
    assert engine.fail_task(tokens[0], "Out of memory.")
    assert not engine.fail_task(tokens[0], "Out of memory.")
    assert not engine.heartbeat_task(tokens[0])

    assert engine.fail_task(tokens[1], "No such codec.", retry=False)
    with pytest.raises(RunFailed, match="No such codec"):
        run.result()


def test_heartbeats_keep_it_alive_until_its_timeout_and_silence_ends_it_sooner(engine, database_url):
    run = engine.start(render("a"))
    for frame in range(6):
        after(engine, minutes(9))
        assert engine.heartbeat_task(tokens[0], {"frame": frame})
    assert len(tokens) == 1

    after(engine, minutes(9))
    assert noted[-1] == ("rendering", 2, {"frame": 5})
    assert "timeout of 3600 s" in run.describe().pending_activities[0].last_failure.message
    with pytest.raises(RunFailed, match="no heartbeat for 600 s"):
        run.result()
    checker.check(database_url)


def test_a_cancel_does_not_wait_for_it_and_a_late_result_is_kept_for_the_undo(engine):
    run = engine.start(publishing("a"))
    run.cancel()
    assert (run.describe().status, run.describe().in_doubt) == (Status.CANCELED, ["render"])

    assert not engine.heartbeat_task(tokens[0])
    with pytest.raises(Conflict):
        engine.complete_task(tokens[0], {"url": "late"})
    run.undo().result()
    assert noted[-1] == ("deleted", "late")


@pytest.mark.parametrize("transactional", [False, True])
def test_what_the_handler_publishes_commits_with_the_handing_out(workflows, transactional):
    @task(transactional=transactional)
    async def by_message() -> int:
        current().publish("jobs", "render", {"token": current().token})
        raise CompleteLater

    @script
    async def waiting() -> int:
        return await by_message() + 1

    run = workflows.start(waiting())
    workflows.fail_task(workflows.published[0].body["token"], "again")
    workflows.advance(minutes(1))
    first, second = workflows.published
    assert first.id != second.id
    workflows.complete_task(second.body["token"], 1)
    assert run.result() == 2


def test_a_result_that_comes_before_the_handler_has_ended_waits_for_it(workflows):
    @task
    def quick() -> int:
        assert workflows.complete_task(current().token, 7)
        assert not workflows.complete_task(current().token, 8)
        current().publish("jobs", "done", None)
        raise CompleteLater

    assert workflows.result(quick()) == 7
    assert len(workflows.published) == 1


def test_mistakes_are_named(engine):
    def hand_out():
        raise CompleteLater

    @script
    def in_a_side_effect():
        yield side_effect(hand_out)

    with pytest.raises(RunFailed, match="Only a @task"):
        engine.start(in_a_side_effect()).result()
    with pytest.raises(Invalid, match="is no task token"):
        engine.complete_task("nonsense")
    run = engine.start(publishing("a"))
    for unknown in (f"{run.run_id}_0_0", f"{run.run_id}_2_0", f"{run.run_id}_99_0", f"{'0' * 36}_1_0"):
        with pytest.raises(NotFound):
            engine.complete_task(unknown, 1)
        with pytest.raises(NotFound):
            engine.heartbeat_task(unknown)


def test_over_http(engine):
    http, run = create_app(engine).test_client(), engine.start(publishing("a"))

    def post(token, verb, **body):
        reply = http.post(f"/tasks/{token}/{verb}", json=body)
        return reply.json if reply.status_code == 200 else reply.status_code

    assert post(tokens[0], "heartbeat", progress=5) == {"wanted": True}
    assert post(tokens[0], "fail", message="Again.") == {"changed": True}
    assert post(tokens[0], "complete", result={"url": "a"}) == 409
    assert post(tokens[1], "complete", result=3) == 400
    assert post(tokens[1], "complete", result={"url": "a", "seconds": 2}) == {"changed": True}
    assert run.result() == 2


def test_from_the_command_line(engine, database_url, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_DATABASE_URL", database_url)
    insides.record_definitions(engine)

    def command(*arguments):
        return CliRunner().invoke(main, arguments)

    run = engine.run(json.loads(command("start", "render", "a", "--json").stdout)["workflowId"])
    insides.settle(engine)
    assert tokens[0] in command("show", run.workflow_id).output
    assert command("task", "heartbeat", tokens[0], "50").exit_code == 0
    assert command("task", "fail", tokens[0], "Again.").exit_code == 0
    assert command("task", "heartbeat", tokens[0]).exit_code != 0
    insides.settle(engine)
    assert command("task", "complete", tokens[1], '{"url": "a"}').exit_code == 0
    assert run.result() == {"url": "a"}
