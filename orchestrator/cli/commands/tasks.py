"""`orchestrator task`."""

from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.engines import pass_engine
from orchestrator.cli.options import JSON, json_option, suggesting_quotes
from orchestrator.cli.output import print_json, say
from orchestrator.model.errors import Conflict

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator


@click.group()
def task() -> None:
    """End a task that has handed its work out, by its token. `orchestrator show ID` gives the token."""


@task.command()
@click.argument("token")
@click.argument("result", type=JSON, required=False)
@json_option
@pass_engine
def complete(engine: "Orchestrator", token: str, result: Any, as_json: bool) -> None:
    """Give the task its result. RESULT is JSON, @FILE, or - for stdin."""
    with suggesting_quotes(result):
        changed = engine.complete_task(token, result)
    _report(changed, "Completed the task.", as_json)


@task.command()
@click.argument("token")
@click.argument("message")
@click.option("--no-retry", is_flag=True, help="Fail the step at once. It is taken to have had no effect.")
@json_option
@pass_engine
def fail(engine: "Orchestrator", token: str, message: str, no_retry: bool, as_json: bool) -> None:
    """Fail the task's attempt, which is retried by its policy."""
    _report(engine.fail_task(token, message, retry=not no_retry), "Failed the attempt.", as_json)


@task.command()
@click.argument("token")
@click.argument("progress", type=JSON, required=False)
@json_option
@pass_engine
def heartbeat(engine: "Orchestrator", token: str, progress: Any, as_json: bool) -> None:
    """Say that the work goes on. It fails if the work is no longer wanted."""
    if not engine.heartbeat_task(token, progress):
        raise Conflict("The work is no longer wanted: its attempt is over, or its run is stopping.")
    if as_json:
        print_json({"wanted": True})
    else:
        say("The work is still wanted.")


def _report(changed: bool, news: str, as_json: bool) -> None:
    if as_json:
        print_json({"changed": changed})
    else:
        say(news if changed else "The attempt had already ended in this way. Nothing was changed.")
