"""`orchestrator result`. `start --wait` and `watch` end by printing the same."""

import shlex
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.engines import pass_engine
from orchestrator.cli.exits import Exit
from orchestrator.cli.options import DURATION, json_option, run_option
from orchestrator.cli.output import note, print_json, print_value
from orchestrator.model import documents
from orchestrator.model.errors import RunFailed, StillRunning
from orchestrator.model.state import Status

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator
    from orchestrator.client.handle import RunHandle

PATIENCE = timedelta(seconds=2)
"""How long to wait for a run before saying what it waits for."""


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
    from orchestrator.client.reading import payloads

    value, failure = documents.parse(payloads.whole(handle.engine.runtime, run.result or "null")), run.info.failure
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
