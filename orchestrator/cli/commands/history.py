"""A run's events: `history` and `watch`."""

import json
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.commands.result import print_result
from orchestrator.cli.commands.show import failure_text
from orchestrator.cli.engines import pass_engine
from orchestrator.cli.exits import Exit
from orchestrator.cli.options import DURATION, json_option, run_option
from orchestrator.cli.output import note, print_json, print_line, print_table, state
from orchestrator.cli.paging import paging_options, print_pages

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator
    from orchestrator.client.handle import RunHandle
    from orchestrator.client.views.graphs import HistoryEvent

QUIET = timedelta(milliseconds=500)
"""After this long with no event, `watch` says what the run waits for."""


@click.command()
@click.argument("workflow_id")
@run_option
@click.option("--newest-first", is_flag=True, help="Begin at the end.")
@paging_options(200)
@json_option
@pass_engine
def history(
    engine: "Orchestrator", workflow_id: str, run_id: str | None, newest_first: bool, as_json: bool, **paging: Any
) -> None:
    """Print a run's events, with each operator's action and its reason."""
    fetch = partial(engine.run(workflow_id, run_id).history, newest_first=newest_first)
    print_pages(fetch, _print_events, as_json, **paging)


def _print_events(events: "list[HistoryEvent]") -> None:
    rows = [
        (e.event_id, e.time, state(e.type), e.node or e.signal, e.attempt or None, e.actor, _detail(e)) for e in events
    ]
    print_table(("Id", "Time", "Event", "Of", "Attempt", "By", "Detail"), rows)


def _detail(event: "HistoryEvent") -> str:
    return ", ".join(filter(None, (event.detail, failure_text(event.failure))))


@click.command()
@click.argument("workflow_id")
@run_option
@click.option("--after", type=click.IntRange(0), default=0, metavar="EVENT_ID", help="Leave out events up to this one.")
@click.option("--type", "types", multiple=True, metavar="TYPE", help="Only such events, as in progress,chunk.")
@click.option("--children", is_flag=True, help="Also print the events of the run's descendants.")
@click.option("--timeout", type=DURATION, help="Stop watching after this long.")
@json_option
@pass_engine
def watch(
    engine: "Orchestrator",
    workflow_id: str,
    run_id: str | None,
    after: int,
    types: tuple[str, ...],
    children: bool,
    timeout: timedelta | None,
    as_json: bool,
) -> None:
    """Print a run's events as they happen, and then its result.

    It follows a reset or a continue-as-new into the next run, and exits as `result` does. With --json, each event
    is one line.
    """
    deadline = None if timeout is None else time.monotonic() + timeout.total_seconds()
    next_run_id: str | None = engine.run(workflow_id, run_id).row().id
    while next_run_id:
        handle = engine.run(workflow_id, next_run_id)
        events = handle.events(after, types=types or None, children=children, idle=QUIET)
        _follow(handle, _until(deadline, events, handle.row().events), as_json)
        next_run_id, after = handle.row().info.next_run_id, 0
        if next_run_id and not as_json:
            note(f"It goes on as run {next_run_id}.")
    if as_json:
        click.get_current_context().exit(Exit.of(handle.status))
    print_result(handle, timedelta(0), as_json=False)


def _until(
    deadline: float | None, events: "Generator[HistoryEvent | None, None, None]", stored: int
) -> "Iterator[HistoryEvent | None]":
    """The events that are already stored are printed whatever the timeout is."""
    with closing(events):
        for event in events:
            yield event
            is_current = not event or int(event.cursor.partition("-")[0]) >= stored
            if deadline is not None and time.monotonic() >= deadline and is_current:
                return


def _follow(handle: "RunHandle[Any]", events: "Iterator[HistoryEvent | None]", as_json: bool) -> None:
    explained = as_json
    for event in events:
        if event is None:
            if not explained and (reason := handle.describe().waiting_for):
                note(f"{'':10}{reason}")
            explained = True
        elif as_json:
            print_json(event.model_dump(mode="json"), one_line=True)
        else:
            kind = state(event.type)
            kind.pad_right(len("attemptFailed") - len(kind))
            attempt = f"attempt {event.attempt}" if event.attempt > 1 else None
            child = None if event.run_id == handle.run_id else f"{event.workflow_id}:"
            detail = _detail(event) if event.index is None else json.dumps(event.data, ensure_ascii=False)
            print_line(f"{event.time.astimezone():%H:%M:%S}", kind, child, event.node or event.signal, attempt, detail)
            explained = event.index is not None
