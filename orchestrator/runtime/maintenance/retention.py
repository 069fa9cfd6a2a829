"""Archives and deletes closed hierarchies, if the settings ask for that."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from orchestrator.coordinator.retention import Hierarchies
from orchestrator.model.bounds import SECOND
from orchestrator.model.hierarchy import Member
from orchestrator.runtime.loops import log
from orchestrator.store.writes import archive

if TYPE_CHECKING:
    from orchestrator.runtime.process import Runtime

DAY = 86_400 * SECOND
MOST_ROOTS = 200
MOST_EVENTS = 20_000  # in one transaction, unless a single hierarchy has more


@dataclass
class Sweep:
    """One pass over the hierarchies that closed by `until`, a batch at a time."""

    runtime: "Runtime"
    until: int
    delete: bool = False
    in_archive: bool = False
    dry_run: bool = False
    kept: set[str] = field(default_factory=set)  # The runs that stay only because they or a relative are unresolved.
    _held_back: set[str] = field(default_factory=set)
    _counted: set[str] = field(default_factory=set)  # by a dry run, which leaves them to be found again

    def __iter__(self) -> Iterator[list[Member]]:
        after = (0, "")
        while True:
            with self.runtime.database.polling() as connection, archive.reading(connection, self.in_archive):
                roots = archive.closed_roots(connection, after, self.until, MOST_ROOTS)
                if not roots:
                    return
                after = (roots[-1].closed_at or 0, roots[-1].id)
                seen = (self._held_back, self.kept, self._counted)
                roots = [root for root in roots if not any(root.id in ids for ids in seen)]
                relatives = partial(archive.relatives, connection)
                found = Hierarchies(roots, relatives, self.until, self._held_back, kept=self.kept)
            self._held_back |= found.held_back
            self.kept |= found.kept
            yield []  # a turn of the loop, in which it can be stopped
            for batch in found.batches(MOST_EVENTS):
                yield self._count(batch) if self.dry_run else self._take(batch)

    def _count(self, batch: list[Member]) -> list[Member]:
        new = [member for member in batch if member.id not in self._counted]
        self._counted.update(member.id for member in new)
        return new

    def _take(self, batch: list[Member]) -> list[Member]:
        with self.runtime.database.write() as connection, archive.reading(connection, self.in_archive):
            # Every save locks the runs that it has read. So a reset or start that came first shows up in this
            # second look, and one that comes later finds its run gone, and decides again.
            held = archive.lock(connection, [member.id for member in batch])
            # A late success may have put a run in doubt since the first look, so each is read again.
            current = {member.id: member for member in archive.members(connection, held)}
            batch = [current[member.id] for member in batch if member.id in current]
            whole = Hierarchies(batch, partial(archive.relatives, connection), self.until, only=held).members
            if whole:
                (archive.remove if self.delete else archive.move)(connection, [member.id for member in whole])
        if whole:
            log.info("%s %d closed runs.", "Deleted" if self.delete else "Archived", len(whole))
        return whole


def archiving(runtime: "Runtime", age: int, dry_run: bool = False) -> list[Sweep]:
    return [Sweep(runtime, runtime.clock.now() - age, dry_run=dry_run)]


def deleting(runtime: "Runtime", age: int, dry_run: bool = False) -> list[Sweep]:
    """The archive comes first, because it has a workflow id's older runs."""
    until = runtime.clock.now() - age
    return [Sweep(runtime, until, delete=True, in_archive=in_archive, dry_run=dry_run) for in_archive in (True, False)]


def age_of(days: float) -> int:
    return int(min(days, 1e6) * DAY)


def _as_set(runtime: "Runtime") -> Iterator[list[Member]]:
    settings = runtime.settings
    if settings.delete_after_days is not None:
        yield from chain(*deleting(runtime, age_of(settings.delete_after_days)))
    if settings.archive_after_days is not None:
        yield from chain(*archiving(runtime, age_of(settings.archive_after_days)))


_under_way: "WeakKeyDictionary[Runtime, Iterator[list[Member]]]" = WeakKeyDictionary()


def tick(runtime: "Runtime") -> bool:
    """Do one batch. Returns True until the pass is over."""
    batches = _under_way.pop(runtime, None) or _as_set(runtime)
    if next(batches, None) is None:
        return False
    _under_way[runtime] = batches
    return True
