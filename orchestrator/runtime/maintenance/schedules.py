"""Starts the runs that schedules call for. A start commits with the schedule's cursor, so it happens once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace
from sqlalchemy import Connection

from orchestrator.authoring.schedules import arguments_at, declared_in
from orchestrator.coordinator import schedules as rules
from orchestrator.coordinator.batch import Batch
from orchestrator.coordinator.starts import root_spec
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Cancel, Command, IfClosed, Started, StartRun, Target
from orchestrator.model.errors import AlreadyStarted, Busy, Conflict, NotFound, Unavailable, nearest
from orchestrator.model.failure import storable
from orchestrator.model.homes import is_akin
from orchestrator.model.schedules import SCHEDULE_TAG, Launch, ScheduleInfo, ScheduleSpec, StoredSchedule
from orchestrator.model.spec import ChildSpec, Kind
from orchestrator.model.state import Tag
from orchestrator.runtime.clock import new_id
from orchestrator.runtime.loops import log
from orchestrator.store.writes import fleet, schedules
from orchestrator.store.writes.schedules import Unreadable

if TYPE_CHECKING:
    from orchestrator.runtime.process import Runtime

Reply = TypeVar("Reply")

MOST_STARTS = 50  # in one transaction
SET_ASIDE = 60 * SECOND


class Turn:
    """A transaction that holds one schedule."""

    def __init__(self, runtime: "Runtime", connection: Connection, schedule: StoredSchedule, now: int) -> None:
        self._runtime, self.connection, self.schedule, self.now = runtime, connection, schedule, now
        self.batches: list[Batch] = []
        still_open = schedules.open_among(connection, [launch.workflow_id for launch in schedule.info.open])
        schedule.info.open = [launch for launch in schedule.info.open if launch.workflow_id in still_open]

    def advance(self) -> None:
        schedule = self.schedule
        rules.take_due(schedule, self.now)
        for workflow_id in rules.to_cancel(schedule):
            self._apply(Cancel(Target(workflow_id), f"Schedule {schedule.name!r} has a newer occurrence."))
        for _ in range(MOST_STARTS):
            launch = rules.next_launch(schedule)
            if launch is None:
                break
            with suppress(AlreadyStarted):  # a backfill over an occurrence that has had its run
                self.start(launch)
        schedule.error = None

    def start(self, launch: Launch) -> Started:
        schedule = self.schedule
        root = root_spec(self._call, arguments_at(schedule.spec, launch.at))
        tags: dict[str, Tag] = {SCHEDULE_TAG: schedule.name}
        started = self._apply(StartRun(new_id(), launch.workflow_id, root, if_closed=IfClosed.REJECT, tags=tags))
        rules.launched(schedule, launch)
        return started

    @cached_property
    def _call(self) -> ChildSpec:
        """The workflow as workers define it today, with the options that the schedule's call gave."""
        spec, name = self.schedule.spec, self.schedule.spec.call.action
        recorded = fleet.recorded_definitions(self.connection, [name]).get(name)
        if recorded is None or (spec.call.home and not is_akin(recorded.spec.home, spec.call.home)):
            return spec.call  # What was recorded last may be another service's workflow of this name.
        if recorded.spec.kind is not Kind.CHILD:
            raise Conflict(f"{name!r} is now a task, and a schedule can only start a workflow.")
        kept = {option: getattr(spec.call, option) for option in (*spec.overridden, "positional")}
        return replace(recorded.spec, unchecked=spec.call.unchecked, **kept)

    def _apply(self, command: Command[Reply]) -> Reply:
        done = self._runtime.transactor.within(self.connection, command, self._runtime.sends())
        reply: Reply = done.replies[0]
        if isinstance(reply, Exception):
            raise reply
        self.batches.append(done.batch)
        return reply


def missing(connection: Connection, name: str) -> NotFound:
    return NotFound(f"There is no schedule {name!r}.{nearest(name, schedules.names(connection, 2000))}")


@contextmanager
def turn(runtime: "Runtime", name: str, wait: bool = True) -> Iterator[Turn]:
    """Saves the schedule, and the runs that were started, if the block ends without an error."""
    now = runtime.clock.now()
    with runtime.database.write() as connection:
        schedule = schedules.hold(connection, name, wait)
        if schedule is None:
            raise missing(connection, name) if wait else Busy(f"Another process has the schedule {name!r}.")
        if isinstance(schedule, Unreadable):
            raise Conflict(f"{schedule.error}. Delete the schedule {name!r} and make it again.")
        held = Turn(runtime, connection, schedule, now)
        yield held
        rules.plan_next_look(schedule, now)
        schedules.save(connection, schedule)
    for batch in held.batches:
        runtime.announce(batch)


def tick(runtime: "Runtime") -> bool:
    """Give each schedule that is due its turn. Returns True if one had it, since it may be due again at once."""
    now = runtime.clock.now()
    with runtime.database.polling() as connection:
        due = schedules.due(connection, now)
    turns = 0
    for name in due:
        try:
            with turn(runtime, name, wait=False) as held:
                held.advance()
        except Busy:
            continue
        except Unavailable:
            raise
        except Exception as error:
            reason = storable(f"{type(error).__name__}: {error}")
            log.error("Schedule %r cannot start its runs, and tries again each minute. %s", name, reason)
            with runtime.database.write() as connection:
                schedules.set_aside(connection, name, now + SET_ASIDE, reason)
        turns += 1
    return turns > 0


def add(runtime: "Runtime", name: str, spec: ScheduleSpec, module: str | None = None, paused: bool = False) -> bool:
    """Returns False, and changes nothing, if the name is taken."""
    now = runtime.clock.now()
    schedule = StoredSchedule(name, spec, ScheduleInfo(now, paused), module)
    rules.plan_next_look(schedule, now)
    with runtime.database.write() as connection:
        return schedules.add(connection, schedule)


def redefine(held: Turn, spec: ScheduleSpec, module: str | None) -> None:
    """Its pause and its record of runs stay."""
    schedule = held.schedule
    if schedule.info.retired or schedule.spec.timetable != spec.timetable:
        rules.go_on_from(schedule, held.now)
    schedule.spec, schedule.module, schedule.error, schedule.info.retired = spec, module, None, False


def declare(runtime: "Runtime") -> None:
    """Record the schedules of this process's modules, and retire those that these modules no longer have."""
    modules = declared_in(list(runtime.registry.modules))
    declared: dict[str, tuple[ScheduleSpec, str]] = {}
    for module, found in modules.items():
        for one in found:
            home = one.module if one.module in modules else module
            spec, first = declared.setdefault(one.name, (one.spec, home))
            if spec != one.spec:
                log.error(
                    "Two schedules are named %r. The one in %s is used, not the one in %s.", one.name, first, module
                )
    for name, (spec, module) in declared.items():
        with _tolerated(name):
            if not add(runtime, name, spec, module):
                with turn(runtime, name) as held:
                    redefine(held, spec, module)
    with runtime.database.read() as connection:
        gone = set(schedules.declared_by(connection, modules)) - declared.keys()
    for name in sorted(gone):
        with _tolerated(name), turn(runtime, name) as held:
            log.warning("Schedule %r is retired: %s no longer declares it.", name, held.schedule.module)
            held.schedule.info.retired = True
            rules.stop(held.schedule)


@contextmanager
def _tolerated(name: str) -> Iterator[None]:
    """One schedule that cannot be recorded must not keep a worker from recording the others."""
    try:
        yield
    except (Conflict, NotFound) as error:
        log.error("Schedule %r could not be recorded. %s", name, error)
