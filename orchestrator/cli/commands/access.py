"""`orchestrator token` and `audit`."""

from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.engines import pass_engine
from orchestrator.cli.options import DURATION, json_option
from orchestrator.cli.output import note, print_json, print_table, say
from orchestrator.cli.paging import paging_options, print_pages
from orchestrator.model.access import ROLES, RoleName
from orchestrator.model.errors import nearest

if TYPE_CHECKING:
    from orchestrator.client.audit import Action, AuditView
    from orchestrator.client.engine import Orchestrator


@click.group()
def token() -> None:
    """Make, list or revoke the tokens of the HTTP API and the console."""


@token.command()
@click.argument("name")
@click.option("--role", type=click.Choice(ROLES, case_sensitive=False), required=True, help="What it may do.")
@click.option("--expires-in", type=DURATION, help="Such as 90d. Default: it lasts until it is revoked.")
@click.option("--workflow", "workflows", multiple=True, metavar="NAME", help="Only these workflows. May be repeated.")
@click.option("--payloads/--no-payloads", default=True, help="Whether it sees payloads and the text of errors.")
@json_option
@pass_engine
def create(
    engine: "Orchestrator",
    name: str,
    role: RoleName,
    expires_in: timedelta | None,
    workflows: tuple[str, ...],
    payloads: bool,
    as_json: bool,
) -> None:
    """Make a token, and print it once.

    A viewer reads. A client also starts, signals and updates. An operator also mends runs and schedules. An admin
    also manages tokens, retention and erasure. Once there is a token, no request is served without one.
    """
    names = [part.strip() for given in workflows for part in given.split(",")]
    made = engine.tokens.create(name, role, expires_in=expires_in, workflows=names or None, payloads=payloads)
    if as_json:
        print_json(made)
        return
    say(made.token)
    note("Keep it now: it cannot be shown again. Send it as 'Authorization: Bearer TOKEN', or sign in with it.")
    known = engine.catalog.definitions() if names else {}
    for unknown in (one for one in names if one not in known):
        note(f"No worker has recorded a workflow {unknown!r} yet.{nearest(unknown, known)}")


@token.command("list")
@json_option
@pass_engine
def list_tokens(engine: "Orchestrator", as_json: bool) -> None:
    """List the tokens, with those that have expired or been revoked."""
    tokens = engine.tokens.list()
    if as_json:
        print_json(tokens)
    elif tokens:
        rows = [
            (t.name, t.role, t.state, t.create_time, t.expire_time, t.payloads, t.workflows or "all") for t in tokens
        ]
        print_table(("Name", "Role", "State", "Created", "Expires", "Payloads", "Workflows"), rows)
    else:
        note("There are no tokens. To make one: orchestrator token create NAME --role ROLE")


@token.command()
@click.argument("name")
@json_option
@pass_engine
def revoke(engine: "Orchestrator", name: str, as_json: bool) -> None:
    """End a token, with its sessions and its open streams."""
    revoked = engine.tokens.revoke(name)
    if as_json:
        print_json(revoked)
    else:
        say(f"The token {name} is revoked.")


@click.command()
@click.argument("workflow_id", required=False)
@click.option("--actor", help="Only what this token or user did.")
@click.option("--action", help="Only this action, such as terminate, erase or schedule.pause.")
@paging_options(100)
@json_option
@pass_engine
def audit(
    engine: "Orchestrator",
    workflow_id: str | None,
    actor: str | None,
    action: "Action | None",
    as_json: bool,
    **paging: Any,
) -> None:
    """List what operators have done, newest first. The list outlives the runs."""
    print_pages(partial(engine.audit, workflow_id, actor=actor, action=action), _print_entries, as_json, **paging)


def _print_entries(entries: "list[AuditView]") -> None:
    if entries:
        rows = [(e.time, e.actor, e.action, e.workflow_id, e.count, e.subject) for e in entries]
        print_table(("Time", "Actor", "Action", "Workflow id", "Count", "Subject"), rows)
    else:
        note("No such action is on record.")
