"""The verbs that change a run: `cancel`, `terminate`, `pause`, `resume`, `retry`, `skip` and `reset`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click
import msgspec

from orchestrator.cli.bulk import bulk_options, one_or_many
from orchestrator.cli.engines import pass_engine
from orchestrator.cli.options import JSON, json_option, reason_option, run_option
from orchestrator.cli.output import print_fields, print_json, say
from orchestrator.cli.picking import stacked
from orchestrator.logs import inert
from orchestrator.model.commands import ResetReport
from orchestrator.model.errors import Conflict

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator
    from orchestrator.client.handle import RunHandle

MOST_NAMES_SHOWN = 30

_one_run_options = stacked(click.argument("workflow_id"), run_option, reason_option, json_option)


def _tell(run: "RunHandle[Any]", changed: bool, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json({"workflowId": run.workflow_id, "runId": run.row().id, "changed": changed})
    else:
        say(sentence)


@click.command()
@bulk_options
@pass_engine
def cancel(engine: "Orchestrator", reason: str | None, as_json: bool, **choice: Any) -> None:
    """Start no more of a run's work, undo what it did, and end it CANCELED.

    With filters in place of a workflow id, cancel every run that matches.
    """
    if run := one_or_many(engine, "cancel", choice, reason, as_json):
        changed = run.cancel(reason)
        news = "is being canceled." if changed else "is already closed or stopping. Nothing was changed."
        _tell(run, changed, f"{run.workflow_id} {news}", as_json)


@click.command()
@bulk_options
@pass_engine
def terminate(engine: "Orchestrator", reason: str | None, as_json: bool, **choice: Any) -> None:
    """End a run at once. Nothing is undone.

    With filters in place of a workflow id, terminate every run that matches.
    """
    if run := one_or_many(engine, "terminate", choice, reason, as_json):
        run.terminate(reason)
        _tell(run, True, f"Terminated {run.workflow_id}.", as_json)


@click.command()
@_one_run_options
@pass_engine
def pause(engine: "Orchestrator", workflow_id: str, run_id: str | None, reason: str | None, as_json: bool) -> None:
    """Start no more of a run's tasks or children. Its timers, signals and timeout go on."""
    run = engine.run(workflow_id, run_id)
    changed = run.pause(reason)
    _tell(run, changed, f"Paused {workflow_id}." if changed else f"{workflow_id} is already paused.", as_json)


@click.command()
@_one_run_options
@pass_engine
def resume(engine: "Orchestrator", workflow_id: str, run_id: str | None, reason: str | None, as_json: bool) -> None:
    """Let a paused run go on."""
    run = engine.run(workflow_id, run_id)
    changed = run.resume(reason)
    _tell(run, changed, f"Resumed {workflow_id}." if changed else f"{workflow_id} is not paused.", as_json)


@click.command()
@bulk_options
@click.option("--node", help="Default: every node that is backing off, is blocked, or failed the run.")
@pass_engine
def retry(engine: "Orchestrator", node: str | None, reason: str | None, as_json: bool, **choice: Any) -> None:
    """Try a backing-off or blocked node now. A node that has failed is tried in a new run.

    With filters in place of a workflow id, retry every run that matches.
    """
    if run := one_or_many(engine, "retry", choice, reason, as_json, node):
        before = run.row().id
        after = run.retry(node, reason)
        _tell(after, True, f"Retrying {run.workflow_id}{_new_run(before, after)}.", as_json)


@click.command()
@click.option("--node", required=True, help="The task, gate, timer, child or map to skip.")
@click.option("--result", metavar="JSON", help="Go on as if the node had returned this.")
@_one_run_options
@pass_engine
def skip(
    engine: "Orchestrator",
    workflow_id: str,
    node: str,
    result: str | None,
    run_id: str | None,
    reason: str | None,
    as_json: bool,
) -> None:
    """Skip a node. Without --result, whatever needs the node is skipped too."""
    run = engine.run(workflow_id, run_id)
    before = run.row().id
    given = {} if result is None else {"result": JSON(result)}  # converted here, because null is a result too
    after = run.skip(node, reason=reason, **given)
    done = f"Gave {node} of {workflow_id} its result" if given else f"Skipped {node} of {workflow_id}"
    _tell(after, True, f"{done}{_new_run(before, after)}.", as_json)


def _new_run(before: str, after: "RunHandle[Any]") -> str:
    return "" if after.run_id == before else f", in the new run {after.run_id}, which repeats any step that was undone"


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
    """Whether the reset repeats steps that stand. It raises unless a person has seen their names and agreed."""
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
