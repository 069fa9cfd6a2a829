"""Runs the maintenance loops, in `orchestrator beat` or in a worker, and reports to the fleet that they run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from orchestrator.model.bounds import SECOND
from orchestrator.model.errors import Unavailable
from orchestrator.model.fleet import Duty, Presence
from orchestrator.runtime.clock import Clock
from orchestrator.runtime.loops import Job
from orchestrator.runtime.maintenance.reaper import SWEEP_SECONDS, Reaper
from orchestrator.runtime.threads import Threads
from orchestrator.store.store import Store

FORGET = 3600 * SECOND
SWEEPS_BETWEEN_CLEANUPS = 60
MOST_FORGOTTEN = 50_000


class Chore(NamedTuple):
    """A job that has a loop of its own beside the reaper's."""

    name: str
    job: Job
    interval: float


class Beat:
    def __init__(
        self,
        id: str,
        store: Store,
        clock: Clock,
        threads: Threads,
        reaper: Reaper,
        chores: Sequence[Chore],
        lease: int,
        standing_in: bool,
    ) -> None:
        self.id, self._store, self._clock, self._reaper = id, store, clock, reaper
        self._lease, self._standing_in = lease, standing_in
        self._started_at: int | None = None
        self._sweeps = 0
        self._threads, self._swept_at, self._stopped = threads, 0, False
        own = Chore("reaper", self.sweep, SWEEP_SECONDS), Chore("reaper's report", self._report_problems, SWEEP_SECONDS)
        self._loops = [threads.loop(*chore) for chore in (*own, *chores)]

    def start(self) -> None:
        for loop in self._loops:
            loop.poke()

    def stop(self) -> None:
        self._stopped = True
        for loop in self._loops:
            loop.stop()
        with suppress(Unavailable):
            self._store.fleet.remove_presence(self.id)

    def sweep(self) -> bool:
        """Only a sweep that succeeds keeps the reaper alive, so a worker stands in for one whose sweeps fail."""
        more = self._reaper.sweep()
        self._report(self._clock.now())
        return more

    def _report_problems(self) -> None:
        """This has a loop of its own, so that it is heard while the sweeps fail or are stuck."""
        if not self._stopped and self._threads.lasting_problems():
            self._store.fleet.put_presence(self._presence(self._clock.now()))

    def _presence(self, now: int) -> Presence:
        self._started_at = self._started_at or now
        lease, problems = max(self._lease, 3 * SECOND), self._threads.lasting_problems()
        return Presence(
            self.id,
            Duty.REAPER,
            self._started_at,
            seen_at=self._swept_at or self._started_at,
            alive_until=self._swept_at + lease,
            standing_in=self._standing_in,
            key_ids=self._store.vault.key_ids,
            locked=self._store.vault.is_locked,
            problems=problems,
            problems_until=now + lease if problems else 0,
        )

    def _report(self, now: int) -> None:
        self._swept_at = now
        presence = self._presence(now)
        with self._store.transaction() as store:
            store.fleet.put_presence(presence)
            if self._sweeps % SWEEPS_BETWEEN_CLEANUPS == 0:
                store.fleet.forget_presences(now - FORGET)
                store.fleet.forget_vouchers(now - FORGET)
                store.due_work.forget_key_states(now - FORGET, MOST_FORGOTTEN)
        self._sweeps += 1
