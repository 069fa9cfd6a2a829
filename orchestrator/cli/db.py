"""`orchestrator db`."""

import click

from orchestrator.cli.engines import open_engine
from orchestrator.cli.options import json_option
from orchestrator.cli.output import print_json, say


@click.group()
def db() -> None:
    """Set up or upgrade the database."""


@db.command()
@json_option
def upgrade(as_json: bool) -> None:
    """Bring the database to this version's schema. It is safe to run again, and from several processes at once."""
    from orchestrator.store import schema

    database = open_engine().runtime.database
    before, after = schema.upgrade(database)
    if as_json:
        print_json({"database": str(database), "from": before, "to": after})
    elif before == after:
        say(f"{database} is up to date, at schema {after}.")
    elif before is None:
        say(f"Set up {database} with schema {after}.")
    else:
        say(f"Upgraded {database} from schema {before} to {after}.")
