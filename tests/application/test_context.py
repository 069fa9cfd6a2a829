"""A run's context reaches all that the run does, however it was started."""

import json
import logging
import uuid

import pytest
from click.testing import CliRunner

from orchestrator import (
    DefinitionError,
    Fail,
    Invalid,
    RunFailed,
    Steps,
    StillRunning,
    TooLarge,
    continue_as_new,
    current,
    current_script,
    graph,
    hours,
    logs,
    script,
    side_effect,
    task,
)
from orchestrator.cli import main
from orchestrator_web import create_app
from tests.application import shop

CONTEXT = {"tenant": "acme", "flags": ["a", 1.5, None]}


def test_it_reaches_tasks_scripts_children_undos_retries_continues_and_resets(workflows):
    seen = []

    @task
    def note(where: str) -> None:
        seen.append((where, current().context))
        if where == "retry" and current().attempt == 1:
            raise ConnectionError
        if where == "refused":
            raise Fail("no")

    @task(timeout=hours(1))
    async def spawn() -> None:
        seen.append(("async", current().context))
        current().start_child(child("detached"))

    @graph
    def child(start, where: str):
        start.then(note(where))

    @script
    def flow(first: bool) -> Steps[None]:
        assert current().context == CONTEXT
        if first:
            yield from spawn()
            yield from child("child")
            yield from note("retry")
            yield from side_effect(lambda: seen.append(("side effect", current().context)))
            yield from continue_as_new(flow(False))
        yield from note("continued").undo(note("undo"))
        yield from note("refused")

    workflows.replay_every_yield()
    run = workflows.start(flow(True), id="flow", context=CONTEXT)
    with pytest.raises(RunFailed):
        run.result()
    workflows.run("flow").reset("note")
    assert workflows.run("flow").describe().context == CONTEXT
    places = ["async", "detached", "child", "retry", "retry", "side effect", *["continued", "refused", "undo"] * 2]
    assert sorted(where for where, _ in seen) == sorted(places)
    assert all(context == CONTEXT for _, context in seen)


def test_it_comes_from_http_the_command_line_and_schedules(workflows):
    workflows.load(shop.report)
    workflows.load(shop.whose)
    workflows.stub(shop.whose, lambda: current().context["tenant"])
    http = create_app(workflows).test_client()
    http.post("/trigger-workflow", json={"workflowType": "report", "context": {"tenant": "http"}})
    http.post("/workflows", json={"context": {"tenant": "graph"}, "tasks": [{"id": "a", "action": "whose"}]})
    for words in (
        ["start", "report", "--context", "tenant=007"],
        ["start", "report", "--context", '{"tenant": "a=b"}'],
        ["schedule", "create", "a", "report", "--every", "1h", "--context", "tenant=cli schedule"],
    ):
        done = CliRunner().invoke(main, words)
        assert done.exit_code == 0, done.output
    schedule = {"name": "b", "workflowType": "report", "every": 3600, "context": {"tenant": "http schedule"}}
    assert http.post("/schedules", json=schedule).json["context"] == schedule["context"]
    workflows.schedules.create("c", shop.report(), every=hours(1), context={"tenant": "schedule"})
    workflows.advance(hours(1))
    tenants = {call.result for call in workflows.calls()}
    assert tenants == {"http", "graph", "007", "a=b", "cli schedule", "http schedule", "schedule"}


@pytest.mark.parametrize(
    ("context", "error"),
    [("acme", Invalid), ({1: 2}, Invalid), ({"id": uuid.uuid4()}, Invalid), ({"text": "x" * 5000}, TooLarge)],
)
def test_a_context_that_would_not_arrive_as_it_was_sent_is_refused(workflows, context, error):
    with pytest.raises(error, match="context"):
        workflows.start(shop.report(), context=context)
    assert workflows.count() == 0


def test_a_script_gets_nothing_from_current_that_could_differ_in_a_replay(workflows):
    @script
    def flow() -> Steps[str]:
        yield hours(1)
        return current().idempotency_key

    with pytest.raises(StillRunning, match=r"current\(\).idempotency_key works only inside a task"):
        workflows.result(flow())
    with pytest.raises(DefinitionError):
        current()


def test_every_kind_of_log_line_has_it(workflows, caplog):
    @task
    def talk() -> None:
        logging.getLogger("shop").info("task")

    @graph
    def child(start):
        start.log("graph").then(talk())

    @script
    def flow() -> Steps[None]:
        current_script().log.info("script")
        yield from child()

    caplog.set_level(logging.INFO)
    caplog.handler.addFilter(keep := logs.AttemptFilter())
    try:
        workflows.start(flow(), context={"tenant": "acme", "user": "x] \ny=z"}).result()
    finally:
        caplog.handler.removeFilter(keep)
    records = [record for record in caplog.records if record.name in ("shop", "orchestrator.workflow")]
    assert [record.getMessage() for record in records] == ["script", "graph", "task"]
    for record in records:
        assert ' tenant=acme user="x] \\ny=z"] ' in logs.PlainFormatter().format(record)
        assert json.loads(logs.JsonFormatter().format(record))["context"] == {"tenant": "acme", "user": "x] \ny=z"}
