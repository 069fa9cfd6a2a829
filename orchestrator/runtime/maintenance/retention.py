"""Archives and deletes closed hierarchies, if the settings ask for that."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from orchestrator.coordinator.retention import Hierarchies
from orchestrator.model.bounds import SECOND
from orchestrator.model.hierarchy import Member
from orchestrator.runtime.clock import Clock
from orchestrator.settings import Settings
from orchestrator.store.store import Store

log = logging.getLogger("orchestrator")

DAY = 86_400 * SECOND
MOST_ROOTS = 200
MOST_EVENTS = 20_000  # A transaction moves at most this many, unless a single hierarchy has more.


@dataclass
class Sweep:
    """One pass over the hierarchies that closed by `until`, a batch at a time."""

    store: Store
    until: int
    delete: bool = False
    in_archive: bool = False
    dry_run: bool = False
    kept: set[str] = field(default_factory=set)  # The runs that stay only because they or a relative are unresolved.
    _held_back: set[str] = field(default_factory=set)
    _counted: set[str] = field(default_factory=set)  # A dry run would otherwise find these again.

    def __iter__(self) -> Iterator[list[Member]]:
        after = (0, "")
        while True:
            with self.store.retention.reading(self.in_archive) as closed:
                roots = closed.closed_roots(after, self.until, MOST_ROOTS)
                if not roots:
                    return
                after = (roots[-1].closed_at or 0, roots[-1].id)
                seen = (self._held_back, self.kept, self._counted)
                roots = [root for root in roots if not any(root.id in ids for ids in seen)]
                found = Hierarchies(roots, closed.relatives, self.until, self._held_back, kept=self.kept)
            self._held_back |= found.held_back
            self.kept |= found.kept
            yield []  # The caller may stop here, even if nothing can be moved.
            for batch in found.batches(MOST_EVENTS):
                yield self._count(batch) if self.dry_run else self._take(batch)

    def _count(self, batch: list[Member]) -> list[Member]:
        new = [member for member in batch if member.id not in self._counted]
        self._counted.update(member.id for member in new)
        return new

    def _take(self, batch: list[Member]) -> list[Member]:
        with self.store.retention.changing(self.in_archive) as closed:
            # Every save locks the runs that it has read. So a reset or start that came first shows up in this
            # second look, and one that comes later finds its run gone, and decides again.
            locked = closed.lock([member.id for member in batch])
            # A late success may have put a run in doubt since the first look, so each is read again.
            current = {member.id: member for member in closed.members(locked)}
            batch = [current[member.id] for member in batch if member.id in current]
            whole = Hierarchies(batch, closed.relatives, self.until, only=locked).members
            if whole:
                (closed.remove if self.delete else closed.move)([member.id for member in whole])
        if whole:
            log.info("%s %d closed runs.", "Deleted" if self.delete else "Archived", len(whole))
        return whole


def age_of(days: float) -> int:
    return int(min(days, 1e6) * DAY)


class Retention:
    def __init__(self, store: Store, clock: Clock, settings: Settings) -> None:
        self._store, self._clock, self._settings = store, clock, settings
        self._under_way: Iterator[list[Member]] | None = None

    def archiving(self, age: int, dry_run: bool = False) -> list[Sweep]:
        return [Sweep(self._store, self._clock.now() - age, dry_run=dry_run)]

    def deleting(self, age: int, dry_run: bool = False) -> list[Sweep]:
        """The archive comes first, because it has a workflow id's older runs."""
        until = self._clock.now() - age
        return [Sweep(self._store, until, True, in_archive, dry_run) for in_archive in (True, False)]

    def tick(self) -> bool:
        """Do one batch of what the settings ask for. Returns True until the pass is over."""
        batches, self._under_way = self._under_way or self._as_set(), None
        if next(batches, None) is None:
            return False
        self._under_way = batches
        return True

    def _as_set(self) -> Iterator[list[Member]]:
        if self._settings.delete_after_days is not None:
            yield from chain(*self.deleting(age_of(self._settings.delete_after_days)))
        if self._settings.archive_after_days is not None:
            yield from chain(*self.archiving(age_of(self._settings.archive_after_days)))
