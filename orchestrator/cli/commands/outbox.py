"""`orchestrator outbox`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.engines import pass_engine
from orchestrator.cli.options import json_option, yes_option
from orchestrator.cli.output import brief, note, plural, print_json, print_table, say
from orchestrator.cli.paging import paging_options, print_pages

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator
    from orchestrator.client.outbox import WaitingMessage


@click.group()
def outbox() -> None:
    """See and discard the messages that steps have published, and that cannot go out."""


@outbox.command("list")
@paging_options(50)
@json_option
@pass_engine
def list_waiting(engine: "Orchestrator", as_json: bool, **paging: Any) -> None:
    """List the messages that wait, each with the cause."""
    print_pages(engine.outbox.list, _draw, as_json, **paging)


def _draw(messages: "list[WaitingMessage]") -> None:
    if messages:
        rows = [(one.id, one.exchange, one.routing_key, one.detail, brief(one.body, 60)) for one in messages]
        print_table(("Id", "Exchange", "Routing key", "Cause", "Body"), rows)
    else:
        note("No message waits in the outbox.")


@outbox.command()
@click.argument("id", metavar="[MESSAGE_ID]", required=False)
@click.option("--exchange", help="Every message that waits for this exchange.")
@click.option("--routing-key", help="Only those with this routing key.")
@click.option("--dry-run", is_flag=True, help="Count them, and change nothing.")
@yes_option
@json_option
@pass_engine
def discard(
    engine: "Orchestrator",
    id: str | None,
    exchange: str | None,
    routing_key: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Remove waiting messages for good. They are never published."""
    act = partial(engine.outbox.discard, id, exchange=exchange, routing_key=routing_key)
    if id is None and not (dry_run or yes) and (found := act(dry_run=True)):
        click.confirm(f"Discard {plural(found, 'message')} for good?", abort=True, err=True)
    count = act(dry_run=dry_run)
    if as_json:
        print_json({"messages": count, "dryRun": dry_run})
    else:
        say(f"{'Would discard' if dry_run else 'Discarded'} {plural(count, 'message')}.")
