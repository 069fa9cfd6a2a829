"""`orchestrator hook`."""

from typing import TYPE_CHECKING

import click

from orchestrator.cli.engines import pass_engine
from orchestrator.cli.options import json_option
from orchestrator.cli.output import note, print_json, print_table, say

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator


@click.group()
def hook() -> None:
    """See the @on_run hooks that workers have recorded."""


@hook.command("list")
@json_option
@pass_engine
def list_hooks(engine: "Orchestrator", as_json: bool) -> None:
    """List the hooks."""
    hooks = engine.hooks()
    if as_json:
        print_json(hooks)
    elif hooks:
        rows = [
            (one.name, ", ".join(one.on), ", ".join(one.workflows) or "all", one.queue, "yes" if one.served else "no")
            for one in hooks
        ]
        print_table(("NAME", "ON", "WORKFLOWS", "QUEUE", "HAS A WORKER"), rows)
    else:
        note("There are no hooks. A worker records those of its modules as it starts.")


@hook.command()
@click.argument("name")
@json_option
@pass_engine
def delete(engine: "Orchestrator", name: str, as_json: bool) -> None:
    """Forget a hook whose module no worker loads any more. Its open runs stay."""
    engine.delete_hook(name)
    if as_json:
        print_json({"deleted": name})
    else:
        say(f"Deleted the hook {name}.")
