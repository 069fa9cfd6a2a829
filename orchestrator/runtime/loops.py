"""A background thread that repeats one job, and outlives its errors."""

import logging
import threading
from collections.abc import Callable

from orchestrator.model.errors import Unavailable
from orchestrator.settings import redact

log = logging.getLogger("orchestrator")


class Trouble:
    """Logs an outage once when it begins, and once when it ends."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self.error: str | None = None

    def began(self, error: Exception, expected: bool = True) -> None:
        if self.error is None:
            log.warning("%s failed: %s", self._subject, redact(str(error)), exc_info=None if expected else error)
        self.error = redact(str(error))

    def ended(self) -> None:
        if self.error is not None:
            log.info("%s works again.", self._subject)
            self.error = None


class Loop:
    """Calls `job` every `interval` seconds, when poked, and again at once if it returns True."""

    def __init__(self, name: str, job: Callable[[], bool | None], interval: float | None) -> None:
        self._job, self.interval = job, interval
        self.trouble = Trouble(f"The {name}")
        self._poked = threading.Lock()  # released means poked: far cheaper than an Event
        self._stopping = False
        self._started = threading.Lock()
        self._thread = threading.Thread(target=self._run, name=f"orchestrator-{name}", daemon=True)

    def poke(self) -> None:
        """Also starts the thread, the first time."""
        if self._started.acquire(blocking=False):
            self._thread.start()
        elif self._poked.locked():
            try:  # noqa: SIM105 - on the hot path
                self._poked.release()
            except RuntimeError:  # another thread has just poked it
                pass

    def stop(self, timeout: float = 2) -> None:
        """A poke that is still unanswered gets its turn first."""
        self._stopping = True
        started = not self._started.acquire(blocking=False) and self._thread.is_alive()
        if started and self._thread is not threading.current_thread():
            self.poke()
            self._thread.join(timeout)

    def _run(self) -> None:
        again = True
        while True:
            self._poked.acquire(timeout=0 if again else -1 if self.interval is None else self.interval)
            last = self._stopping
            try:
                again = bool(self._job())
                if not last:  # a job may do nothing once it is stopped
                    self.trouble.ended()
            except Exception as error:
                again = False
                self.trouble.began(error, expected=isinstance(error, Unavailable))
            if last:
                return
