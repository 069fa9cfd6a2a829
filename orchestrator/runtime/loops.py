"""A job that repeats on a background thread and outlives its errors. `Threads.loop` makes one."""

import logging
import threading
import time
from collections.abc import Callable

from orchestrator.model.errors import Unavailable
from orchestrator.settings import redact

log = logging.getLogger("orchestrator")

Job = Callable[[], bool | None]
"""One pass of a loop. It returns True if there is more to do at once."""


class Trouble:
    """Remembers that something keeps failing, and logs that once when it begins and once when it ends."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.error: str | None = None
        self.since = 0.0  # This is the monotonic time of the first failure in the series.
        self.latest = 0.0  # And this is that of the latest one.
        self.on_demand = False  # Nothing tries again by itself.

    def began(self, error: Exception, expected: bool = True) -> None:
        if self.error is None:
            self.since = time.monotonic()
            log.warning("%s failed: %s", self.subject, redact(str(error)), exc_info=None if expected else error)
        self.error, self.latest = redact(str(error)), time.monotonic()

    def ended(self) -> None:
        if self.error is not None:
            log.info("%s works again.", self.subject)
            self.error = None


class Loop:
    """Calls `job` when poked, and then every `interval` seconds. With no interval, it waits for the next poke."""

    def __init__(self, name: str, job: Job, interval: float | None) -> None:
        self.name, self._job, self.interval = name, job, interval
        self.trouble = Trouble(f"The {name}")
        self.busy_since: float | None = None  # This is the monotonic time at which the current pass began.
        self.stopped = False
        self._poked = threading.Lock()  # A poke releases it, which is far cheaper than setting an Event.
        self._started = threading.Lock()
        self._thread = threading.Thread(target=self._run, name=f"orchestrator-{name}", daemon=True)

    def poke(self) -> None:
        """Ask for a pass. The first poke starts the thread."""
        if self._started.acquire(blocking=False):
            self._thread.start()
        elif self._poked.locked():
            try:  # noqa: SIM105 - `suppress` is slower, and every step comes this way.
                self._poked.release()
            except RuntimeError:  # Another thread has just poked it.
                pass

    def stop(self, timeout: float = 2) -> None:
        """A loop that has been started makes one last pass, so that no poke goes unanswered."""
        self.stopped = True
        started = not self._started.acquire(blocking=False) and self._thread.is_alive()
        if started and self._thread is not threading.current_thread():
            self.poke()
            self._thread.join(timeout)

    def run_once(self) -> bool:
        """Make one pass on the calling thread. Returns True if there is more to do at once."""
        self.busy_since = time.monotonic()
        try:
            again = bool(self._job())
            if not self.stopped:  # A job may do nothing once it is stopped, which proves no recovery.
                self.trouble.ended()
        except Exception as error:
            again = False
            self.trouble.began(error, expected=isinstance(error, Unavailable))
        self.busy_since = None
        return again

    def _run(self) -> None:
        again, last = True, False
        while not last:
            self._poked.acquire(timeout=0 if again else -1 if self.interval is None else self.interval)
            last = self.stopped
            again = self.run_once()
