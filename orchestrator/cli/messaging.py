"""Talking to a run: `signal`, `update`, `query` and `result`."""

import shlex
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.engines import pass_engine
from orchestrator.cli.exits import Exit
from orchestrator.cli.options import DURATION, JSON, json_option, key_option, run_option, suggesting_quotes
from orchestrator.cli.output import note, print_json, print_value, say
from orchestrator.model import documents
from orchestrator.model.errors import NotFound, RunFailed, StillRunning, nearest
from orchestrator.model.state import Status

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator
    from orchestrator.client.handle import RunHandle

PATIENCE = timedelta(seconds=2)  # before a wait is explained


@click.command()
@click.argument("workflow_id")
@click.argument("name")
@click.argument("payload", type=JSON, required=False)
@run_option
@key_option
@click.option("--keep", is_flag=True, help="If no run is open, keep the signal for the next one.")
@json_option
@pass_engine
def signal(
    engine: "Orchestrator",
    workflow_id: str,
    name: str,
    payload: Any,
    run_id: str | None,
    idempotency_key: str | None,
    keep: bool,
    as_json: bool,
) -> None:
    """Send a signal. It is stored, and waits for its gate if it is early.

    PAYLOAD is JSON, @FILE, or - for stdin.
    """
    run = engine.run(workflow_id, run_id)
    with suggesting_quotes(payload):
        run.signal(name, payload, idempotency_key=idempotency_key, keep=keep)
    if as_json:
        print_json({"workflowId": workflow_id, "signal": name})
    else:
        say(f"Sent {name} to {workflow_id}.")
        _warn_if_misspelt(run, name)


def _warn_if_misspelt(run: "RunHandle[Any]", name: str) -> None:
    """A signal of any name is stored, so a wrong one would wait in silence."""
    with suppress(NotFound):  # it was kept for a run that has not started
        workflow = run.row().workflow
        definition = run.engine.catalog.definitions([workflow]).get(workflow)
        if definition and name not in definition.signals and (hint := nearest(name, definition.signals)):
            note(f"{workflow} declares no signal of that name, so nothing may ever take it.{hint}")


@click.command()
@click.argument("workflow_id")
@click.argument("name")
@click.argument("payload", type=JSON, required=False)
@run_option
@key_option
@click.option("--timeout", type=DURATION, default="60s", show_default=True, help="How long to wait for the reply.")
@json_option
@pass_engine
def update(
    engine: "Orchestrator",
    workflow_id: str,
    name: str,
    payload: Any,
    run_id: str | None,
    idempotency_key: str | None,
    timeout: timedelta,
    as_json: bool,
) -> None:
    """Send an update to a script, and print its handler's reply.

    PAYLOAD is JSON, @FILE, or - for stdin.
    """
    with suggesting_quotes(payload):
        reply = engine.run(workflow_id, run_id).update(name, payload, timeout, idempotency_key=idempotency_key)
    print_value(reply, as_json)


@click.command()
@click.argument("workflow_id")
@click.argument("name", default="currentStep")
@run_option
@json_option
@pass_engine
def query(engine: "Orchestrator", workflow_id: str, name: str, run_id: str | None, as_json: bool) -> None:
    """Print a run's stage, or the value that its script published as NAME. It needs no worker."""
    print_value(engine.run(workflow_id, run_id).query(name), as_json)


@click.command()
@click.argument("workflow_id")
@run_option
@click.option("--timeout", type=DURATION, help="Give up after this long. 0 does not wait.")
@json_option
@pass_engine
def result(
    engine: "Orchestrator", workflow_id: str, run_id: str | None, timeout: timedelta | None, as_json: bool
) -> None:
    """Wait for a run to close, and print its result.

    Exits with 1 if it did not complete, and with 6 if it is still running.
    """
    print_result(engine.run(workflow_id, run_id), timeout, as_json)


def print_result(handle: "RunHandle[Any]", timeout: timedelta | None, as_json: bool) -> None:
    if not as_json and (timeout is None or timeout > PATIENCE) and handle.wait(PATIENCE).status is Status.RUNNING:
        timeout = timeout and timeout - PATIENCE
        if reason := handle.describe().waiting_for:
            note(reason)
    run = handle.wait(timeout)
    value, failure = documents.parse(run.result or "null"), run.info.failure
    standing, in_doubt = run.info.standing, run.info.in_doubt
    if as_json:
        identity = {"workflowId": run.workflow_id, "runId": run.id}
        left = {"standing": standing.names if standing else [], "inDoubt": in_doubt.names if in_doubt else []}
        print_json({**identity, "status": run.status, "result": value, "failure": failure, **left})
        click.get_current_context().exit(Exit.of(run.status))
    if run.status is Status.RUNNING:
        remedy = f"To see why: orchestrator show {shlex.quote(run.workflow_id)}"
        raise StillRunning(f"Workflow {run.workflow_id!r} is still running. {remedy}")
    if run.status is not Status.COMPLETED:
        raise RunFailed(run.workflow_id, run.status, failure, standing, in_doubt)
    if in_doubt:
        note(f"It completed, but with steps in doubt: {in_doubt}.")
    print_value(value, as_json=False)
