"""`orchestrator show`."""

import shlex
from datetime import datetime, timedelta
from textwrap import indent
from typing import TYPE_CHECKING

import click

from orchestrator.cli.commands.list_runs import status_text
from orchestrator.cli.engines import pass_engine
from orchestrator.cli.options import json_option, run_option
from orchestrator.cli.output import brief, cell, heading, note, print_fields, print_json, print_section, say, state
from orchestrator.model import documents
from orchestrator.model.failure import Unresolved

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator
    from orchestrator.client.views.base import FailureView
    from orchestrator.client.views.detail import Activity, RunDetail
    from orchestrator.client.views.graphs import NodeDetail

MOST_TOKENS = 5
IN_A_TABLE = 60
"""How many characters of a payload a table shows."""
MOST_OFFERED = 10


@click.command()
@click.argument("workflow_id")
@click.option("--node", help="Show this node, with its input and output and every attempt's error.")
@run_option
@json_option
@pass_engine
def show(engine: "Orchestrator", workflow_id: str, node: str | None, run_id: str | None, as_json: bool) -> None:
    """Show what a run has done, and what it waits for."""
    handle = engine.run(workflow_id, run_id)
    if as_json:
        print_json(handle.describe() if node is None else handle.node(node))
    elif node is None:
        _print_run(handle.describe())
    else:
        detail = handle.node(node, large=False)
        _print_node(detail)
        _offer_large_values([detail.input, detail.output])


def _offer_large_values(shown: object) -> None:
    from orchestrator.client.reading.payloads import stand_ins

    for one in stand_ins(shown)[:MOST_OFFERED]:
        note(f"To fetch the value of {one.size_text}: orchestrator payload {one.id}")


def failure_text(failure: "FailureView | None") -> str | None:
    return f"{failure.type}: {failure.message}" if failure else None


def _payload(texts: list[str], most: int = 500) -> str:
    return ", ".join(brief(documents.parse(text), most) for text in texts)


def _arguments(run: "RunDetail") -> str:
    return ", ".join(f"{name}={_payload([text])}" for name, text in zip(run.input_names, run.input, strict=True))


def _between(start: datetime | None, end: datetime | None) -> timedelta | None:
    return end - start if start and end else None


def _first_of(names: list[str], count: int) -> str:
    return str(Unresolved(max(count, len(names)), names))


def _print_run(run: "RunDetail") -> None:
    failed_in = run.failure and run.failure.node
    print_fields(
        {
            "Workflow id": run.workflow_id,
            "Run": run.run_id,
            "Type": run.workflow_type,
            "Status": state(status_text(run)),
            "Will end as": run.ending,
            "Now": run.waiting_for,
            "Stage": run.stage,
            "Context": brief(run.context, 500) if run.context else None,
            "Queue": run.task_queue,
            "Started": run.start_time,
            "Closed": run.close_time,
            "Duration": _between(run.start_time, run.close_time),
            "Timeout": run.execution_timeouts.workflow_run_timeout,
            "Archived": run.archived or None,
            "Tags": [f"{name}={value}" for name, value in run.tags.items()],
            "Parent": run.parent and run.parent.workflow_id,
            "Children": run.child_count or None,
            "Continued from": run.continued_from_run_id,
            "Reset from": run.reset_from_run_id,
            "Undoes run": run.undoes_run_id,
            "Next run": run.next_run_id,
            "Input": _arguments(run),
            "Result": _payload(run.result),
            "Failure": failure_text(run.failure),
            "Failed in": failed_in,
            "In doubt": _first_of(run.in_doubt, run.in_doubt_count),
            "Still standing": _first_of(run.standing, run.standing_count),
            "May have run": run.may_have_run,
            "Undone": run.undone,
        }
    )
    _print_steps(run)
    quoted = shlex.quote(run.workflow_id)
    results = (text for task in run.activities for text in task.result)
    _offer_large_values([documents.parse(text) for text in (*run.input, *run.result, *results) if "$" in text])
    if run.truncated:
        note(f"\nThe run is too large to show whole. For all of it: orchestrator history {quoted} --all")
    stuck = next((task.node for task in run.pending_activities if task.node_state in ("backoff", "blocked")), None)
    if erred := stuck or (run.failure and run.failure.traceback and failed_in):
        note(f"\nFor the traceback: orchestrator show {quoted} --node {shlex.quote(erred)}")
    if stuck:
        note(f"To try it again now: orchestrator retry {quoted}")
    for task in [task for task in run.pending_activities if task.token][:MOST_TOKENS]:
        note(f"To end {task.node} by hand: orchestrator task complete {task.token} RESULT")
    if run.in_doubt_count:
        note(f"\nTo undo what is in doubt: orchestrator undo {quoted} --run {run.run_id}")
        note(f"If it had no effect, or is to stay: orchestrator dismiss {quoted} --run {run.run_id}")


def _print_steps(run: "RunDetail") -> None:
    tasks = [
        (t.node, state(t.state), t.attempt or None, _between(t.started_time, t.closed_time), t.reset_event_id, _end(t))
        for t in run.activities
    ]
    print_section("Tasks", ("Node", "State", "Attempt", "Took", "Reset event", "Result or error"), tasks)
    pending = [
        (
            task.node,
            state(task.node_state),
            f"{task.attempt} of {task.max_attempts}" if task.attempt <= (task.max_attempts or 0) else task.attempt,
            task.task_queue,
            task.next_attempt_time,
            task.worker,
            None if task.progress is None else brief(task.progress, IN_A_TABLE),
        )
        for task in run.pending_activities
    ]
    print_section("Pending", ("Node", "State", "Attempt", "Queue", "Next attempt", "Worker", "Progress"), pending)
    signals = [
        (signal.name, signal.time, signal.consumed, _payload(signal.input, IN_A_TABLE)) for signal in run.signals
    ]
    print_section("Signals", ("Name", "Received", "Consumed", "Payload"), signals)
    timers = [
        (t.timer_id, t.duration, t.due_time, "fired" if t.fired_time else "canceled" if t.canceled_time else "waiting")
        for t in run.timers
    ]
    print_section("Timers", ("Node", "Length", "Due", "State"), timers)
    open_children = [(child.workflow_id, child.type, child.parent_close_policy) for child in run.pending_children]
    print_section("Open children", ("Workflow id", "Type", "On close"), open_children)


def _end(task: "Activity") -> str | None:
    if task.state == "completed":
        return "(too large to show here)" if task.payload_omitted else _payload(task.result, IN_A_TABLE)
    return failure_text(task.failure or (task.errors[-1].failure if task.errors else None))


def _print_node(node: "NodeDetail") -> None:
    payloads = {"Input": node.input, "Output": node.output, "Progress": node.progress}
    print_fields(
        {
            "Node": node.id,
            "Kind": node.kind,
            "Action": node.action,
            "State": state(node.state),
            "In doubt": node.in_doubt or None,
            "Succeeded late": node.succeeded_late or None,
            "From an earlier run": node.inherited or None,
            "Resolution": node.resolution,
            "Depends on": node.depends_on,
            "Queue": node.queue,
            "Attempt": node.attempt or None,
            "Worker": node.worker,
            "Started": node.started_time,
            "Closed": node.closed_time,
            "Due": node.due_time,
            "Child": node.child_workflow_id,
            "Items": node.items and [f"{count} {name}" for name, count in node.items.states.items()],
            "Idempotency key": node.idempotency_key,
            "Reset event": node.reset_event_id,
            **{name: brief(value, None) for name, value in payloads.items() if value is not None},
            "Failure": failure_text(node.failure),
        }
    )
    for error in node.errors:
        heading(f"Attempt {error.attempt} failed at {cell(error.time)}")
        say(indent((error.failure.traceback or failure_text(error.failure) or "").rstrip(), "  "))
