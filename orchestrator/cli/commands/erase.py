"""`orchestrator erase`."""

from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.bulk import confirm, print_failures, showing_progress
from orchestrator.cli.engines import pass_engine
from orchestrator.cli.exits import Exit
from orchestrator.cli.filters import filter_options, given
from orchestrator.cli.options import json_option, yes_option
from orchestrator.cli.output import note, plural, print_json, say

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator
    from orchestrator.client.erasure import ErasureReport


@click.command()
@click.argument("target", metavar="[WORKFLOW_ID]", required=False)
@filter_options
@click.option("--dry-run", is_flag=True, help="Say what would be erased, and change nothing.")
@yes_option
@json_option
@pass_engine
def erase(engine: "Orchestrator", target: str | None, dry_run: bool, yes: bool, as_json: bool, **filters: Any) -> None:
    """Remove a workflow id's runs for good, with their children, signals and payloads.

    With filters in place of a workflow id, erase every run that matches, archived ones too.
    """
    filters = given(filters)
    if (target is None) == (not filters):
        raise click.UsageError("Give either a workflow id, or --query or other filters.")

    def ask(dry_run: bool) -> "ErasureReport":
        if target is not None:
            return engine.run(target).erase(dry_run=dry_run)
        with showing_progress() as progress:
            return engine.erase(dry_run=dry_run, progress=None if dry_run else progress, **filters)

    if not (dry_run or yes):
        confirm(f"Erase {plural(ask(dry_run=True).runs, 'run')} for good?")
    report = ask(dry_run)
    if as_json:
        print_json(report)
    else:
        did = "Would erase" if dry_run else "Erased"
        say(f"{did} {plural(report.runs, 'run')}{', among them:' if report.workflow_ids else '.'}")
        for workflow_id in report.workflow_ids:
            say(f"  {workflow_id}")
        for parent in report.kept_parents:
            note(f"The parent {parent} stays, and holds its children's inputs and results.")
        print_failures(report.refused)
    if report.refused:
        click.get_current_context().exit(Exit.FAILED)
