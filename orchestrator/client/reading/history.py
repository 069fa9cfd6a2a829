"""A run's history, in pages."""

from orchestrator.client.reading import paging
from orchestrator.client.reading.records import RunReader
from orchestrator.client.reading.summaries import failure_view
from orchestrator.client.times import to_time
from orchestrator.client.views.base import Page
from orchestrator.client.views.graphs import HistoryEvent
from orchestrator.model import documents
from orchestrator.model.events import EventType
from orchestrator.store.reads.record import Entry

MAX_PAGE = 10_000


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
    return Page[HistoryEvent](
        items=[view(entry, run.workflow_id, run.id, str(entry.id)) for entry in entries], next_cursor=next_cursor
    )


def view(entry: Entry, workflow_id: str, run_id: str, cursor: str) -> HistoryEvent:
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
        actor=event.actor,
        data=documents.parse(event.detail) if event.type is EventType.PROGRESS and event.detail else None,
        workflow_id=workflow_id,
        run_id=run_id,
        cursor=cursor,
    )
