"""Talking to a run: `signal`, `update`, `query` and `tag`."""

from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.engines import pass_engine
from orchestrator.cli.options import (
    DURATION,
    JSON,
    json_option,
    key_option,
    reason_option,
    run_option,
    suggesting_quotes,
)
from orchestrator.cli.output import note, print_json, print_value, say
from orchestrator.cli.pairs import tags_argument
from orchestrator.model.errors import NotFound, nearest

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator
    from orchestrator.client.handle import RunHandle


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
    """Warn of a name that is close to a declared one. Any name is stored, so a misspelt signal would just wait."""
    with suppress(NotFound):  # The signal may have been kept for a run that has not started.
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
@click.option("--wait", type=DURATION, help="Wait this long for there to be a value, as in 30s.")
@click.option("--until", metavar="VALUE", help="Wait until it is this value. --wait is then 60s by default.")
@json_option
@pass_engine
def query(
    engine: "Orchestrator",
    workflow_id: str,
    name: str,
    run_id: str | None,
    wait: timedelta | None,
    until: str | None,
    as_json: bool,
) -> None:
    """Print a run's stage, or the value that its script published as NAME. It needs no worker."""
    from orchestrator.client.reading.published import spelt_as

    if until is not None and wait is None:
        wait = timedelta(seconds=60)
    accepts = None if until is None else spelt_as(until)
    print_value(engine.run(workflow_id, run_id).query(name, wait=wait, until=accepts), as_json)


@click.command()
@click.argument("workflow_id")
@tags_argument
@click.option("--remove", multiple=True, metavar="NAME", help="Remove this tag. Repeatable.")
@run_option
@reason_option
@json_option
@pass_engine
def tag(
    engine: "Orchestrator",
    workflow_id: str,
    tags: dict[str, Any] | None,
    remove: tuple[str, ...],
    run_id: str | None,
    reason: str | None,
    as_json: bool,
) -> None:
    """Set or remove tags of an open or closed run, and print those that it now has."""
    now = engine.run(workflow_id, run_id).tag(dict.fromkeys(remove) | (tags or {}), reason)
    if as_json:
        print_json({"workflowId": workflow_id, "tags": now})
    else:
        say(", ".join(f"{name}={value}" for name, value in now.items()) or f"{workflow_id} has no tags.")
