"""Schedules as they are stored."""

from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct

from orchestrator.model.spec import ChildSpec, Path
from orchestrator.model.timetable import Timetable

MAX_SCHEDULE_NAME = 200  # a run's workflow id is the name and a time
MAX_WAITING = 10_000
SCHEDULE_TAG = "schedule"


class Overlap(StrEnum):
    """What an occurrence does while an earlier run is open."""

    SKIP = "skip"
    QUEUE = "queue"
    ALLOW = "allow"
    CANCEL = "cancel"  # the earlier run, and start once that has closed


class Missed(StrEnum):
    """Which of the occurrences that passed during an outage get a run."""

    LATEST = "latest"
    SKIP = "skip"
    ALL = "all"


class ScheduleState(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    RETIRED = "retired"  # its module no longer declares it


class ScheduleSpec(Struct, frozen=True, omit_defaults=True):
    call: ChildSpec
    timetable: Timetable
    overlap: Overlap = Overlap.SKIP
    missed: Missed = Missed.LATEST
    time_at: tuple[Path, ...] = ()  # where the occurrence's time goes in the arguments
    overridden: tuple[str, ...] = ()  # the call's own options; the others follow the workflow's definition


class Launch(Struct, frozen=True, array_like=True):
    at: int
    workflow_id: str
    catching_up: bool = False


class ScheduleInfo(Struct, omit_defaults=True):
    cursor: int  # every occurrence up to here has been dealt with; it never goes back
    paused: bool = False  # kept while it is retired, in case a rollback brings it back
    retired: bool = False
    note: str | None = None  # why it is paused
    waiting: list[int] = []  # occurrences that wait for an earlier run to close
    backlog: list[int] = []  # backfilled and missed ones, which go after those
    open: list[Launch] = []  # as last seen
    recent: list[Launch] = []
    started: int = 0
    skipped: int = 0  # for overlap

    @property
    def state(self) -> ScheduleState:
        return ScheduleState.RETIRED if self.retired else ScheduleState.PAUSED if self.paused else ScheduleState.ACTIVE


@dataclass(slots=True)
class StoredSchedule:
    name: str
    spec: ScheduleSpec
    info: ScheduleInfo
    module: str | None = None
    due: int | None = None
    waits_for: str | None = None
    error: str | None = None
