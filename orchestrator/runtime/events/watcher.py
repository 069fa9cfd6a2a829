"""Wakes the threads and coroutines of this process that wait for a run."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from queue import Empty
from typing import TYPE_CHECKING

from orchestrator.bridge import Box, new_box, new_event
from orchestrator.model.commits import Commit
from orchestrator.model.errors import NotFound
from orchestrator.model.state import Run, Status
from orchestrator.runtime.events.bus import Bus, Channel
from orchestrator.runtime.events.chunks import Chunks, LocalChunks, RedisChunks
from orchestrator.runtime.threads import Threads
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.runtime.celery.connections import RedisSource

WITH_BUS_SECONDS = 1.0
WITHOUT_BUS_SECONDS = 0.05
MISSING_SECONDS = 5.0  # It looks this often for runs that have been deleted under their waiters.
MEMORY_SECONDS = 1.0  # The watcher remembers for this long that it heard of a close.


class Watcher:
    def __init__(
        self,
        store: Store,
        threads: Threads,
        bus_url: str | None,
        namespace: Callable[[], str],
        redis: Callable[[], "RedisSource"],
        is_cluster: bool = False,
    ) -> None:
        self._store = store
        self.bus = Bus(bus_url, redis, namespace, self._heard, threads) if bus_url else None
        self.chunks: Chunks = (
            RedisChunks(threads, self.bus, store.vault)
            if self.bus
            else LocalChunks(threads, lambda run_id: self._heard(Channel.CHUNKS, [run_id]), not is_cluster)
        )
        self.recheck = WITH_BUS_SECONDS if bus_url else WITHOUT_BUS_SECONDS
        """How often to look in SQL unasked. The bus may lose anything."""
        self._lock = threading.Lock()
        self._waiters: dict[str, list[Box[Run | None]]] = {}
        self._followers: dict[str | None, list[Callable[[Channel], None]]] = {}
        self._to_check: set[str] = set()
        self._all_due = self._missing_due = 0.0
        self._missing: set[str] = set()
        self._lately: tuple[set[str], set[str]] = (set(), set())
        self._forget_at = 0.0
        self._listening_since = math.inf if bus_url else 0.0
        self._loop = threads.loop("result watcher", self._check)

    def committed(self, commit: Commit) -> None:
        if commit.closed:
            self._deliver(commit.closed)
        if self._followers and commit.changes:
            self._heard(Channel.PROGRESS, list(commit.changes))
        if self.bus and commit.changes:
            for run in commit.closed:
                self.bus.publish(Channel.SUCCESS if run.status is Status.COMPLETED else Channel.TERMINATION, (run.id,))
            self.bus.publish(Channel.PROGRESS, commit.changes)

    def closed(self, run_id: str, timeout: float | None, open_at: float = -math.inf) -> Run | None:
        """Return the run once it has closed, or None after the timeout. An outage only makes the wait longer.

        `open_at` is a monotonic time at which it had not closed. If that is recent, SQL need not be asked yet.
        Raises `NotFound` if the run is no longer stored.
        """
        box: Box[Run | None] = new_box()
        with self._lock:
            self._waiters.setdefault(run_id, []).append(box)
            covered = open_at > max(self._listening_since, time.monotonic() - MEMORY_SECONDS)
            unsure = not covered or run_id in self._lately[0] or run_id in self._lately[1]
            if unsure:
                self._to_check.add(run_id)
        if self.bus:
            self.bus.subscribe(Channel.SUCCESS, Channel.TERMINATION)
        if unsure or self._loop.interval is None:
            self._loop.poke()
        try:
            if (run := box.get(timeout=timeout)) is None:
                raise NotFound(f"There is no run {run_id}.")
            return run
        except Empty:
            return None
        finally:
            with self._lock:
                if box in (boxes := self._waiters.get(run_id, [])):
                    boxes.remove(box)
                    if not boxes:
                        del self._waiters[run_id]

    @contextmanager
    def following(self, run_id: str | None) -> Iterator[threading.Event]:
        """Give an event that is set whenever the run, or with None any run, may have changed.

        Clear it, read SQL, and then wait on it for at most `recheck` seconds.
        """
        changed = new_event()

        def heard(channel: Channel) -> None:
            if channel is Channel.PROGRESS:
                changed.set()

        self.listen(run_id, heard)
        try:
            yield changed
        finally:
            self.stop_listening(run_id, heard)

    def listen(self, run_id: str | None, heard: Callable[[Channel], None], chunks: bool = False) -> None:
        """`heard` is called on any thread when the run may have changed, or have new chunks. It must not wait."""
        with self._lock:
            self._followers.setdefault(run_id, []).append(heard)
        if self.bus:
            self.bus.subscribe(Channel.PROGRESS, Channel.CHUNKS if chunks else Channel.PROGRESS)

    def stop_listening(self, run_id: str | None, heard: Callable[[Channel], None]) -> None:
        with self._lock:
            self._followers[run_id].remove(heard)
            if not self._followers[run_id]:
                del self._followers[run_id]

    @property
    def waiter_count(self) -> int:
        """Return for how many runs `closed` is waiting."""
        return len(self._waiters)

    @property
    def follower_count(self) -> int:
        """Return how many listeners there are."""
        with self._lock:
            return sum(map(len, self._followers.values()))

    def _heard(self, channel: Channel, run_ids: list[str] | None) -> None:
        with self._lock:
            if channel in (Channel.PROGRESS, Channel.CHUNKS):
                for run_id in self._followers if run_ids is None else (None, *run_ids):
                    for heard in self._followers.get(run_id, ()):
                        heard(channel)
                return
            if run_ids is None:
                self._listening_since = time.monotonic()
            self._remember(run_ids or ())
            self._to_check.update(self._waiters if run_ids is None else self._waiters.keys() & run_ids)
        if self._to_check:
            self._loop.poke()

    def _remember(self, run_ids: Iterable[str]) -> None:
        if time.monotonic() >= self._forget_at:
            self._forget_at = time.monotonic() + MEMORY_SECONDS
            self._lately = (self._lately[1], set())
        self._lately[1].update(run_ids)

    def _check(self) -> None:
        with self._lock:
            run_ids, self._to_check = self._to_check, set()
            if time.monotonic() >= self._all_due:
                self._all_due = time.monotonic() + self.recheck
                run_ids = set(self._waiters)
            self._loop.interval = self.recheck if self._waiters else None
        if run_ids:
            self._deliver(self._store.runs.by_id(run_ids, only_closed=True))
        if time.monotonic() >= self._missing_due:
            self._give_up_on_missing()

    def _give_up_on_missing(self) -> None:
        """A run must be missing twice in a row, because its start may be in a transaction that is about to commit."""
        self._missing_due = time.monotonic() + MISSING_SECONDS
        with self._lock:
            run_ids = list(self._waiters)
        before, self._missing = self._missing, set(self._store.runs.missing_among(run_ids) if run_ids else ())
        with self._lock:
            boxes = [box for run_id in before & self._missing for box in self._waiters.pop(run_id, ())]
        for box in boxes:
            box.put(None)

    def _deliver(self, closed: Sequence[Run]) -> None:
        with self._lock:
            self._remember(run.id for run in closed)
            boxes = [(box, run) for run in closed for box in self._waiters.pop(run.id, ())]
        for box, run in boxes:
            box.put(run)

    def close(self) -> None:
        self._loop.stop()
        self.chunks.close()
        if self.bus:
            self.bus.close()
