"""A run's history, in pages or as it happens."""

import time
from collections.abc import Generator
from contextlib import suppress
from datetime import timedelta

from orchestrator.bridge import blocking
from orchestrator.client.reading import paging
from orchestrator.client.reading.records import RunReader
from orchestrator.client.reading.summaries import failure_view
from orchestrator.client.times import to_time
from orchestrator.client.views.base import Page
from orchestrator.client.views.graphs import HistoryEvent
from orchestrator.model.bounds import SECOND, micros
from orchestrator.model.errors import Invalid, Unavailable
from orchestrator.model.events import EventType
from orchestrator.model.state import Status
from orchestrator.store.reads.record import Entry

MAX_PAGE = 10_000
STREAM_BATCH = 1000
SECONDS_PER_RECHECK = 0.005
"""All of an engine's quiet streams together look in the database no more often than this."""


def page(reader: RunReader, limit: int, cursor: str | None, newest_first: bool) -> Page[HistoryEvent]:
    paging.check_limit(limit, MAX_PAGE)
    with reader.record() as record:
        run = record.run
        scope = f"history {run.id} {newest_first}"
        given = paging.number_of(scope, cursor) if cursor else 0
        if newest_first:
            last = min(given - 1, run.events) if given else run.events
            entries = record.events(last - limit + 1, last)[::-1]
        else:
            entries = record.events(min(given, run.events) + 1, min(given + limit, run.events))
    more = entries and entries[-1].id != (1 if newest_first else run.events)
    next_cursor = paging.cursor_at(scope, [entries[-1].id]) if more else None
    return Page[HistoryEvent](items=[_view(entry) for entry in entries], next_cursor=next_cursor)


def stream(reader: RunReader, after: int, idle: timedelta | None) -> Generator[HistoryEvent | None, None, None]:
    """Checks its arguments now, and not at the first event."""
    if not isinstance(after, int) or after < 0:
        raise Invalid("An event id is a whole number from 0.", "after")
    quiet = float("inf") if idle is None else micros(idle, "idle") / SECOND
    run = reader.row(reader.follows)
    return _follow(RunReader(reader.runtime, run.workflow_id, run.id), after, quiet)


def _follow(reader: RunReader, after: int, quiet: float) -> Generator[HistoryEvent | None, None, None]:
    watcher = reader.runtime.watcher
    tick_at = time.monotonic() + quiet
    with watcher.following(reader.run_id) as changed:
        while True:
            changed.clear()
            entries = _entries_after(reader, after)
            if entries is None:
                return
            if entries:
                yield from map(_view, entries)
                after, tick_at = entries[-1].id, time.monotonic() + quiet
                continue
            recheck_at = time.monotonic() + max(watcher.recheck, watcher.follower_count * SECONDS_PER_RECHECK)
            while tick_at <= recheck_at and not changed.wait(tick_at - time.monotonic()):
                yield None
                tick_at = time.monotonic() + quiet
            changed.wait(recheck_at - time.monotonic())


@blocking
def _entries_after(reader: RunReader, after: int) -> list[Entry] | None:
    """Returns None if the run has closed and has no more."""
    with suppress(Unavailable), reader.record() as record:  # An outage only makes the wait longer.
        if after < record.run.events:
            return record.events(after + 1, after + STREAM_BATCH)
        if record.run.status is not Status.RUNNING:
            return None
    return []


def _view(entry: Entry) -> HistoryEvent:
    event = entry.event
    is_signal = event.type is EventType.SIGNAL
    return HistoryEvent(
        event_id=entry.id,
        time=to_time(entry.at),
        type=event.type,
        node=None if is_signal else event.name,
        signal=event.name if is_signal else None,
        attempt=event.attempt,
        detail=event.detail,
        failure=failure_view(event.failure),
    )
