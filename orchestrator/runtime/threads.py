"""The owner of one engine's threads in one process. It starts and stops them, and knows which are in trouble.

Threads do not survive a fork. The child drops its parent's runtime, with this object, and makes new ones.
"""

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from orchestrator.bridge import Bridge
from orchestrator.model.failure import storable
from orchestrator.runtime.loops import Job, Loop, Trouble

T = TypeVar("T")

STUCK_SECONDS = 30.0
BRIEF_SECONDS = 2.0
"""A failure that is over within this time is not worth a report to the fleet."""
STALE_SECONDS = 10.0
"""A job that runs only on demand cannot show that it has recovered, so its last failure counts for this long."""


@dataclass(frozen=True)
class Problem:
    subject: str
    seconds: float
    """For how long it has lasted."""
    error: str | None
    """The latest error, or None if the loop is stuck in one pass."""

    def __str__(self) -> str:
        if self.error is None:
            return f"{self.subject} has been stuck for {self.seconds:.0f} s."
        return f"{self.subject} has been failing for {self.seconds:.0f} s: {self.error}"


class Threads:
    _helpers: int | None = 8
    """How many reads `engine.aio` makes at once."""

    def __init__(self, stuck_seconds: float = STUCK_SECONDS) -> None:
        self._stuck_seconds = stuck_seconds
        self.bridge = Bridge(self._helpers)
        self._lock = threading.Lock()
        self._loops: list[Loop] = []
        self._shared_calls: dict[str, Future[Any]] = {}
        self._troubles: weakref.WeakSet[Trouble] = weakref.WeakSet()

    def loop(self, name: str, job: Job, interval: float | None = None) -> Loop:
        """The loop's thread starts at its first poke. The name must read well after "The"."""
        loop = self._new_loop(name, job, interval)
        with self._lock:
            self._loops = [*(other for other in self._loops if not other.stopped), loop]
        return loop

    def _new_loop(self, name: str, job: Job, interval: float | None) -> Loop:
        return Loop(name, job, interval)

    def start(self, name: str, target: Callable[[], object]) -> threading.Thread:
        """Run one call on a thread of its own. The thread never keeps the process from exiting."""
        thread = threading.Thread(target=target, name=f"orchestrator-{name}", daemon=True)
        thread.start()
        return thread

    def shared_call(self, name: str, call: Callable[[], T]) -> "Future[T]":
        """Like `start`, but while a call of this name is under way, everyone who asks gets that one's outcome."""

        def run() -> None:
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

        with self._lock:
            if (earlier := self._shared_calls.get(name)) and not earlier.done():
                return earlier
            future: Future[T] = Future()
            self._shared_calls[name] = future
        self.start(name, run)
        return future

    def trouble(self, subject: str, on_demand: bool = False) -> Trouble:
        """Return a `Trouble` for failures that a job handles itself.

        They are reported for as long as the caller keeps it.
        """
        trouble = Trouble(subject)
        trouble.on_demand = on_demand
        with self._lock:
            self._troubles.add(trouble)
        return trouble

    def problems(self) -> list[Problem]:
        """Return whatever is failing now, and each loop whose current pass has taken too long."""
        with self._lock:
            loops = [loop for loop in self._loops if not loop.stopped]
            jobs = [(one, one.on_demand) for one in self._troubles]
        jobs += [(loop.trouble, loop.interval is None) for loop in loops]
        now = time.monotonic()
        troubles = [one for one, on_demand in jobs if not on_demand or now - one.latest < STALE_SECONDS]
        found = [Problem(one.subject, now - one.since, error) for one in troubles if (error := one.error) is not None]
        for loop in loops:
            if (since := loop.busy_since) is not None and now - since >= self._stuck_seconds:
                found.append(Problem(loop.trouble.subject, now - since, None))
        return sorted(found, key=lambda problem: -problem.seconds)

    def lasting_problems(self) -> list[str]:
        """Return what the process tells the fleet, as sentences."""
        return [storable(str(problem)) for problem in self.problems() if problem.seconds >= BRIEF_SECONDS]

    def stop(self) -> None:
        """Stop the loops that are still running, newest first."""
        for loop in reversed(self._loops):
            if not loop.stopped:
                loop.stop()
        self.bridge.close()


class ManualThreads(Threads):
    """For tests. Its loops have no threads, so a job runs only when it is called, or when its loop stops."""

    _helpers = None

    def _new_loop(self, name: str, job: Job, interval: float | None) -> Loop:
        return _ManualLoop(name, job, interval)


class _ManualLoop(Loop):
    _was_poked = False

    def poke(self) -> None:
        self._was_poked = True

    def stop(self, timeout: float = 2) -> None:
        last_pass, self.stopped = self._was_poked and not self.stopped, True
        if last_pass:
            self.run_once()
