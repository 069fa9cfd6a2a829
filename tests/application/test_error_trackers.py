"""Failures reach the log, and error trackers."""

import json
import logging
import sys

import pytest

from orchestrator import Retry, RunFailed, Signal, Steps, each, graph, hours, logs, script, task

PROGRAM = """
import json, logging, sys, sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport
from orchestrator import *

events = []

class Local(Transport):
    def capture_envelope(self, envelope):
        events.extend(filter(None, [envelope.get_event()]))

integrations = [LoggingIntegration(event_level=logging.ERROR)] if "logging" in sys.argv else []
sentry_sdk.init(dsn="http://key@127.0.0.1/1", transport=Local, integrations=integrations)

twice = Retry(attempts=2, delay=seconds(0.01))

@task(retry=twice)
def charge() -> None:
    raise ConnectionError(f"attempt {current().attempt}")

@task(retry=twice)
async def ship() -> None:
    raise TimeoutError(f"attempt {current().attempt}")

@task(retry=twice)
def flaky() -> None:
    assert current().attempt == 2

@script
def flow(step: str) -> Steps[None]:
    yield from flaky()
    yield from {"charge": charge, "ship": ship}[step]()

with Orchestrator(database_url="sqlite:///flows.db") as engine, engine.running():
    runs = {step: engine.start(flow(step), id=step, context={"tenant": "acme"}) for step in ("charge", "ship", "bug")}
    runs["charge"].wait(), runs["ship"].wait()
    next(event for event in runs["bug"].events() if "blocked" in event.type.lower())
print(json.dumps({"events": events, "runs": {step: run.run_id for step, run in runs.items()}}))
"""


@pytest.mark.parametrize("init", ["plain", "logging"])
def test_sentry_gets_each_last_failure_and_blocked_script_once_with_the_runs_ids(processes, tmp_path, init):
    (tmp_path / "program.py").write_text(PROGRAM)
    printed = processes.run(sys.executable, "program.py", init, cwd=tmp_path).output
    report = json.loads(next(line for line in printed.splitlines() if line.startswith("{")))
    found = {}
    for event in report["events"]:
        [error], extra = event["exception"]["values"], event["extra"]
        assert (event["level"], extra["run_context"]) == ("error", {"tenant": "acme"})
        assert event["tags"]["run_id"] == report["runs"][extra["workflow_id"]]
        found[extra["workflow_id"]] = error["type"], error["value"], error["stacktrace"]["frames"][-1]["function"]
    assert len(report["events"]) == 3
    assert found == {
        "charge": ("ConnectionError", "attempt 2", "charge"),
        "ship": ("TimeoutError", "attempt 2", "ship"),
        "bug": ("KeyError", "'bug'", "flow"),
    }


def errors_in(caplog):
    return [record for record in caplog.records if record.levelno == logging.ERROR]


def test_our_formats_show_where_it_failed_and_no_message_of_any_cause(workflows, caplog):
    @task
    def charge(card: str) -> None:
        try:
            int(card)
        except ValueError as error:
            raise ExceptionGroup(card, [KeyError(card)]) from error

    @graph
    def flow(start, card: str):
        start.then(charge(card))

    secret = "card-" + "4242"
    with pytest.raises(RunFailed):
        workflows.result(flow(secret))
    [record] = errors_in(caplog)
    assert secret in logging.Formatter().format(record)
    for formatter in (logs.PlainFormatter(), logs.JsonFormatter()):
        line = formatter.format(record)
        assert secret not in line
        assert all(part in line for part in ("charge has failed for good", "int(card)", "ValueError", "KeyError"))


def test_a_failure_is_logged_where_it_began_and_not_again_by_the_map_child_and_script_above_it(workflows, caplog):
    @task
    def charge(cents: int) -> float:
        return 1 / cents

    @graph
    def child(start):
        start.then(each([1, 0], charge))

    @script
    def flow() -> Steps[None]:
        yield from child()

    @graph
    def lost(start):
        start.then(Signal("go").send("nobody"))

    for call in (flow(), lost()):
        with pytest.raises(RunFailed):
            workflows.result(call)
    assert [(record.workflow, bool(record.exc_info)) for record in errors_in(caplog)] == [
        ("child", True),
        ("lost", False),
    ]


def test_a_block_is_logged_once_however_often_it_is_checked_again(workflows, caplog):
    @script
    def flow() -> Steps[None]:
        yield hours(1)
        raise KeyError

    workflows.start(flow())
    workflows.advance(hours(1.1))
    assert [record.getMessage() for record in errors_in(caplog)] == ["flow is blocked by KeyError."]


def test_an_undo_that_gives_up_is_logged_with_its_exception(workflows, caplog):
    @task(retry=Retry(attempts=2))
    def refund() -> None:
        raise ConnectionError

    @task(undo=refund)
    def charge() -> None: ...

    @script
    def flow() -> Steps[None]:
        yield from charge()
        yield hours(9)

    workflows.start(flow()).cancel()
    workflows.advance(hours(1))
    [record] = errors_in(caplog)
    assert (record.getMessage(), record.exc_info[0]) == ("refund is blocked by ConnectionError.", ConnectionError)
