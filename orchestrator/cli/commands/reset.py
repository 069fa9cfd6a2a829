"""`orchestrator reset`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click
import msgspec

from orchestrator.cli.bulk import bulk_options, one_or_many
from orchestrator.cli.engines import pass_engine
from orchestrator.cli.output import print_fields, print_json, say
from orchestrator.logs import inert
from orchestrator.model.commands import ResetReport
from orchestrator.model.errors import Conflict

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator

MOST_NAMES_SHOWN = 30


@click.command()
@bulk_options
@click.option("--node", help="The node to run again, with all that follows from it.")
@click.option("--event-id", type=int, help='In place of --node: a "reset event" from `orchestrator show`.')
@click.option("--no-redeliver", is_flag=True, help="Drop the signals that discarded gates had consumed.")
@click.option("--repeat-standing", is_flag=True, help="Consent to repeating steps whose undo has not run.")
@pass_engine
def reset(
    engine: "Orchestrator",
    node: str | None,
    event_id: int | None,
    no_redeliver: bool,
    repeat_standing: bool,
    reason: str | None,
    as_json: bool,
    **choice: Any,
) -> None:
    """Make a new run that keeps what came before a node, and does the rest again. An open run is terminated.

    With filters in place of a workflow id, reset every run that matches.
    """
    if (node is None) == (event_id is None):
        raise click.UsageError("Give either --node or --event-id. `orchestrator show` lists both.")
    if choice["target"] is None and (node is None or no_redeliver):
        raise click.UsageError("--event-id and --no-redeliver go with a workflow id.")
    if run := one_or_many(engine, "reset", choice, reason, as_json, node, repeat_standing):
        resetting = partial(run.reset, node, event_id=event_id, reason=reason, redeliver=not no_redeliver)
        if not (repeat_standing or choice["dry_run"]):
            repeat_standing = _ask_to_repeat(lambda: resetting(dry_run=True).standing, not (choice["yes"] or as_json))
        report = resetting(dry_run=choice["dry_run"], repeat_standing=repeat_standing)
        if as_json:
            _print_reset_json(report)
        else:
            _print_reset(report)


def _ask_to_repeat(standing: Callable[[], list[str]], may_ask: bool) -> bool:
    """Whether the reset repeats steps that were not undone. If so, it raises unless the user agrees to each name."""
    agreed: set[str] = set()
    while not agreed.issuperset(steps := standing()):  # An open run may do more while the question waits.
        warning = f"This reset would repeat {', '.join(_some(steps))}, whose undo has not run."
        with suppress(click.Abort):  # There may be no terminal to ask at.
            if may_ask and click.confirm(f"{inert(warning)} Repeat?", err=True):
                agreed.update(steps)
                continue
        raise Conflict(f"{warning} Nothing was changed. To consent to that, pass --repeat-standing.")
    return bool(steps)


def _print_reset_json(report: ResetReport) -> None:
    from pydantic.alias_generators import to_camel

    print_json({to_camel(name): value for name, value in msgspec.structs.asdict(report).items()})


def _print_reset(report: ResetReport) -> None:
    if report.run_id:
        say(f"Reset {report.workflow_id}. Its new run is {report.run_id}.")
    else:
        say(f"A reset of {report.workflow_id} would do this. Nothing was changed.")
    lists = {
        "Runs afresh": report.afresh,
        "Of those, undone": report.undone,
        "Repeats, not undone": report.standing,
        "Resumes": report.resumed,
        "Keeps": report.kept,
        "Redelivers": report.signals,
        "Moves children": report.moved_children,
        "Terminates children": report.terminated_children,
    }
    print_fields({"Terminates run": report.terminates, **{name: _some(names) for name, names in lists.items()}})


def _some(names: list[str]) -> list[str]:
    more = len(names) - MOST_NAMES_SHOWN
    return [*names[:MOST_NAMES_SHOWN], f"and {more:,} more"] if more > 0 else names
