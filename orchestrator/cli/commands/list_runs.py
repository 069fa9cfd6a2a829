"""Many runs at once: `list`, `count` and `children`."""

from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.engines import pass_engine
from orchestrator.cli.filters import filter_options, given, status_option, type_option
from orchestrator.cli.options import json_option, run_option
from orchestrator.cli.output import note, print_json, print_table, say, state
from orchestrator.cli.paging import paging_options, print_pages

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator
    from orchestrator.client.views.base import RunSummary

PAGE = 50


@click.command("list")
@filter_options
@click.option("--sort", metavar="ORDER", help='Such as "CloseTime DESC". Default: newest first.')
@paging_options(PAGE)
@json_option
@pass_engine
def list_runs(
    engine: "Orchestrator",
    sort: str | None,
    limit: int,
    cursor: str | None,
    every_page: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """List the runs that pass every filter.

    \b
    orchestrator list --status running,failed --type OrderWorkflow
    orchestrator list --query "WorkflowId STARTS_WITH 'order-' AND region = 'eu'"
    """
    print_pages(partial(engine.list, sort=sort, **given(filters)), print_runs, as_json, limit, cursor, every_page)


@click.command()
@filter_options
@click.option("--by-status", is_flag=True, help="A count for each status.")
@json_option
@pass_engine
def count(engine: "Orchestrator", by_status: bool, as_json: bool, **filters: Any) -> None:
    """Count the runs that pass every filter."""
    counts = engine.counts_by_status(**given(filters))
    if as_json:
        print_json({"count": sum(counts.values()), "byStatus": counts})
    elif by_status:
        print_table(("Status", "Runs"), [(state(status), number) for status, number in counts.items()])
    else:
        say(str(sum(counts.values())))


@click.command()
@click.argument("workflow_id")
@run_option
@status_option
@type_option
@paging_options(PAGE)
@json_option
@pass_engine
def children(
    engine: "Orchestrator",
    workflow_id: str,
    run_id: str | None,
    limit: int,
    cursor: str | None,
    every_page: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """List the runs that a run has started, oldest first."""
    fetch = partial(engine.run(workflow_id, run_id).children, **given(filters))
    print_pages(fetch, print_runs, as_json, limit, cursor, every_page)


def print_runs(runs: "list[RunSummary]") -> None:
    if not runs:
        note("No runs.")
        return
    now = datetime.now(UTC)
    rows = [
        (
            run.workflow_id,
            run.workflow_type,
            state(status_text(run)),
            run.start_time,
            (run.close_time or now) - run.start_time,
            run.blocked or run.stage or (run.last_activity and f"{run.last_activity} {run.last_activity_state}"),
        )
        for run in runs
    ]
    print_table(("Workflow id", "Type", "Status", "Started", "Duration", "At"), rows)


def status_text(run: "RunSummary") -> str:
    """The run's status, with a remark if it is blocked, paused or in doubt."""
    if run.in_doubt_count:
        return f"{run.status} (in doubt)"
    remark = run.close_time is None and ("blocked" if run.blocked else "paused" if run.paused else None)
    return f"{run.status} ({remark})" if remark else run.status
