"""Drives an engine that has no threads: it does the work of the workers and the reaper, and moves time on."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from orchestrator.model.bounds import SECOND
from orchestrator.model.state import TIMER_WAITLIST
from orchestrator.runtime.celery.notices import Notice
from orchestrator.runtime.clock import Clock
from orchestrator.runtime.maintenance.reaper import Reaper
from orchestrator.store.store import Store

MOST_SKIPS = 10_000
LOOK_SECONDS, MOST_LOOKS = 0.005, 400


class Driver:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        reaper: Reaper,
        messages: deque[Notice],
        deliver: Callable[[Notice], object],
        chores: Sequence[Callable[[], bool]],
        wait_for_handlers: Callable[[], bool],
    ) -> None:
        """Each chore returns True if it did something. `wait_for_handlers` does if any ran on another thread."""
        self._store, self._clock, self._reaper = store, clock, reaper
        self._messages, self._deliver, self._wait_for_handlers = messages, deliver, wait_for_handlers
        self._chores = [self._fire_earliest_timer, reaper.send_unsent, *chores]
        self._lock = threading.RLock()
        self._depth = 0

    def settle(self, nested: bool = False) -> None:
        """Do all that is due. This is a loop, because a task that ran the next one would overflow the stack."""
        if (self._depth and not nested) or not self._lock.acquire(blocking=False):
            return
        self._depth += 1
        try:
            while self._messages or any(chore() for chore in self._chores) or self._messages:
                if self._messages:
                    self._deliver(self._messages.popleft())
        finally:
            self._depth -= 1
            self._lock.release()

    def _done_by_another_thread(self, done: Callable[[], bool]) -> bool:
        """An async task that waits for a run cannot drive it, so the thread that does gets a while to do so."""
        for _ in range(MOST_LOOKS):
            if self._lock.acquire(blocking=False):
                self._lock.release()
                break
            time.sleep(LOOK_SECONDS)
            if done():
                return True
        return False

    def _fire_earliest_timer(self) -> bool:
        due = self.next_due()
        return due is not None and due <= self._clock.now() and self._reaper.wake(TIMER_WAITLIST, due) > 0

    def next_due(self) -> int | None:
        return next((row.due for row in self._store.due_work.due(TIMER_WAITLIST, 2**62, 1)), None)

    def skip_until(self, done: Callable[[], bool], timeout: float | None) -> bool:
        """Move time to each timer and schedule in order until `done`, or until `timeout` seconds of it have passed."""
        end = None if timeout is None else self._clock.now() + int(timeout * SECOND)
        skips = 0
        while skips < MOST_SKIPS:
            self.settle(nested=True)
            if done() or (timeout != 0 and self._done_by_another_thread(done)):
                return True
            if self._wait_for_handlers():
                continue
            due, now = self.next_due(), self._clock.now()
            if due is None or (end is not None and due > end):
                if end is None or end <= now:  # Schedules alone would keep a wait going for ever.
                    return False
                due = end
            occurrence = self._store.schedules.earliest()
            if occurrence is not None and now < occurrence < due:
                due = occurrence
            else:
                skips += 1
            self._clock.skew += max(due - now, 0)
        return False
