"""A schedule as it is shown."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfoNotFoundError

from orchestrator.client.views.base import RunStatus, View
from orchestrator.drawing.captions import duration
from orchestrator.model import documents, envelopes
from orchestrator.model.bounds import SECOND
from orchestrator.model.schedules import Missed, Overlap, ScheduleState, StoredSchedule
from orchestrator.model.state import Status
from orchestrator.store.store import Store
from orchestrator.store.writes.schedules import Unreadable


class ScheduledRun(View):
    scheduled_at: datetime
    workflow_id: str
    status: RunStatus | None
    """Null once the run has been deleted."""


class ScheduleView(View):
    name: str
    state: ScheduleState
    error: str | None
    """Why it cannot start its runs."""
    workflow: str = ""
    arguments: dict[str, Any] = {}  # noqa: RUF012
    context: dict[str, Any] = {}  # noqa: RUF012
    timetable: str = ""
    """The cron line and its zone, or the interval, for people to read."""
    cron: str | None = None
    timezone: str | None = None
    every_seconds: int | None = None
    overlap: Overlap | None = None
    missed: Missed | None = None
    next_at: datetime | None = None
    note: str | None = None
    """Why it is paused."""
    declared_in: str | None = None
    """The module, if code declares it."""
    waiting: int = 0
    """Occurrences that are in line."""
    started: int = 0
    skipped: int = 0
    """Occurrences that got no run because an earlier one was open."""
    recent: list[ScheduledRun] = []  # noqa: RUF012
    """Newest first."""


def describe(store: Store, found: Sequence[StoredSchedule | Unreadable], now: int) -> list[ScheduleView]:
    launches = (launch for one in found if isinstance(one, StoredSchedule) for launch in one.info.recent)
    statuses = store.schedules.statuses([launch.workflow_id for launch in launches])
    views = []
    for one in found:
        if isinstance(one, Unreadable):
            views.append(ScheduleView(name=one.name, state=one.state, error=one.error))
        else:
            views.append(_view(one, statuses, now))
    return views


def _view(schedule: StoredSchedule, statuses: Mapping[str, Status], now: int) -> ScheduleView:
    spec, info, timetable = schedule.spec, schedule.info, schedule.spec.timetable
    every = duration(timetable.every, most_units=4)
    arguments = documents.parse(envelopes.as_object(spec.call.args))
    view = ScheduleView(
        name=schedule.name,
        state=info.state,
        error=schedule.error,
        workflow=spec.call.action,
        arguments={name: v for name, v in arguments.items() if (name,) not in spec.time_at},
        context=documents.parse(envelopes.as_object(spec.context or "{}")),
        timetable=f"{timetable.cron} ({timetable.zone})" if timetable.cron else f"every {every}",
        cron=timetable.cron,
        timezone=timetable.zone if timetable.cron else None,
        every_seconds=timetable.every // SECOND or None,
        overlap=spec.overlap,
        missed=spec.missed,
        note=info.note,
        declared_in=schedule.module,
        waiting=len(info.waiting) + len(info.backlog),
        started=info.started,
        skipped=info.skipped,
    )
    try:
        upcoming = next(timetable.after(now), None) if info.state is ScheduleState.ACTIVE else None
        view.next_at = None if upcoming is None else timetable.local(upcoming)
        view.recent = [
            ScheduledRun(
                scheduled_at=timetable.local(run.at), workflow_id=run.workflow_id, status=statuses.get(run.workflow_id)
            )
            for run in reversed(info.recent)
        ]
    except ZoneInfoNotFoundError:
        view.error = f"This machine's time zone database has no {timetable.zone!r}."
    return view
