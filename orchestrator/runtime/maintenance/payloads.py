"""Deletes the large payloads and objects that nothing owns, and moves payloads to the object store."""

from collections.abc import Collection

from orchestrator.runtime.clock import Clock
from orchestrator.runtime.payloads.shelf import Shelf
from orchestrator.store.store import Store

BATCH = 200
MOST_MOVED = 20


class PayloadSweeper:
    def __init__(self, store: Store, clock: Clock, shelf: Shelf) -> None:
        self._rows, self._clock, self._shelf = store.payloads, clock, shelf
        self._moved_up_to = ""

    def tick(self) -> bool:
        """Do one batch of each job. Returns True if there is more to do at once."""
        due = self._rows.unchecked(self._clock.now(), BATCH)
        more = bool(due) and self._rows.discard(due) == BATCH
        return any([more, self._delete_objects(), self._move()])

    def purge(self, workflow_ids: Collection[str] = ()) -> None:
        """Delete now the objects of runs that have been deleted, and what these hierarchies stored but never used."""
        if workflow_ids and (unused := self._rows.unchecked_of(workflow_ids)):
            self._rows.discard(unused)
        while self._delete_objects():
            pass

    def _delete_objects(self) -> bool:
        bucket, now = self._shelf.bucket, self._clock.now()
        if bucket is None or not self._rows.has_loose(now):
            return False
        names = self._rows.doom_loose(now, BATCH)
        bucket.delete(names)
        self._rows.forget_loose(names)
        return len(names) == BATCH

    def _move(self) -> bool:
        if self._shelf.bucket is None:
            return False
        ids = self._rows.page(self._moved_up_to, MOST_MOVED, only_in_database=True)
        self._moved_up_to = ids[-1] if len(ids) == MOST_MOVED else ""
        for id in ids:
            self._shelf.move(id)
        return bool(self._moved_up_to)
