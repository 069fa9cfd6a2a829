"""`orchestrator payload`."""

from typing import TYPE_CHECKING

import click

from orchestrator.cli.engines import pass_engine
from orchestrator.cli.output import print_json

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator


@click.command()
@click.argument("payload_id")
@pass_engine
def payload(engine: "Orchestrator", payload_id: str) -> None:
    """Print a large payload as JSON.

    Where `show` has {"$payload": ID, "bytes": SIZE} in place of a value, this fetches that value.
    """
    print_json(engine.payload(payload_id))
