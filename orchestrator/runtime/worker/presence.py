"""A worker's entry in the fleet: what it serves, and that it is alive."""

from contextlib import suppress
from typing import TYPE_CHECKING

from orchestrator.model.bounds import SECOND
from orchestrator.model.errors import Unavailable
from orchestrator.model.fleet import Duty, Presence
from orchestrator.runtime.loops import Loop, log
from orchestrator.runtime.maintenance import schedules
from orchestrator.runtime.maintenance.reaper import Reaper
from orchestrator.store.writes import fleet

if TYPE_CHECKING:
    from orchestrator.runtime.process import Runtime


class Announcer:
    def __init__(self, runtime: "Runtime", id: str, queues: frozenset[str] | None, pool: str, concurrency: int) -> None:
        self._runtime, self._id, self._queues = runtime, id, queues
        self._pool, self._concurrency = pool, concurrency
        self.reached: dict[str, int] = {}
        self.abandoned = 0
        self.may_stand_in = True
        self._started_at: int | None = None
        self._revision = -1
        self._stand_in: Reaper | None = None
        self._stopped = False
        self._loop = Loop("worker's report to the database", self.announce, min(2, runtime.lease / SECOND / 3))

    def start(self) -> None:
        self._loop.poke()

    def announce(self) -> None:
        if self._stopped:
            return
        runtime, registry = self._runtime, self._runtime.registry
        now, revision = runtime.clock.now(), registry.revision
        self._started_at = self._started_at or now
        presence = Presence(
            self._id,
            Duty.WORKER,
            self._started_at,
            now,
            now + max(runtime.lease, 3 * SECOND),
            None if self._queues is None else sorted(self._queues),
            sorted(registry.tasks),
            sorted(registry.workflows),
            self._concurrency,
            self._pool,
            self.abandoned,
            dict(self.reached),
            homes=dict(registry.homes),
            modules=sorted(registry.module_names),
        )
        definitions = registry.definitions() if revision != self._revision else []
        with runtime.database.write() as connection:
            fleet.put_presence(connection, presence)
            if definitions:
                fleet.put_definitions(connection, definitions)
            reapers = [other for other in fleet.presences(connection) if other.duty is Duty.REAPER]
        if self._revision < 0:
            schedules.declare(runtime)
        self._revision = revision
        self._stand_in_if_needed([reaper for reaper in reapers if reaper.alive_until > now], now)

    def _stand_in_if_needed(self, reapers: list[Presence], now: int) -> None:
        mine = self._stand_in
        if mine is None:
            if self.may_stand_in and not reapers and now - (self._started_at or now) >= self._runtime.lease:
                log.warning("No beat has swept for a lease period, so this worker stands in. Run `orchestrator beat`.")
                self._stand_in = Reaper(self._runtime, standing_in=True)
                self._stand_in.start()
        elif any(not other.standing_in or other.id < mine.id for other in reapers):
            self._stand_in = None
            mine.stop()

    def stop(self) -> None:
        self._stopped = True
        self._loop.stop()
        if self._stand_in:
            self._stand_in.stop()
        with suppress(Unavailable), self._runtime.database.write() as connection:
            fleet.remove_presence(connection, self._id)
