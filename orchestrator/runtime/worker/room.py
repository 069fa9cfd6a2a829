"""How many more async tasks a worker may claim."""

import fcntl
import mmap
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

DEFAULT_ASYNC_CONCURRENCY = 1000
MOST_PROCESSES = 1024


class Room:
    """A claim of an async task takes one place, from before the claim until its coroutine has ended."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._taken = 0
        self._lock = threading.Lock()

    @property
    def free(self) -> int:
        return self.size - self._taken

    def take(self, wanted: int) -> int:
        """Returns how many places it has taken, which may be fewer or none."""
        with self._lock:
            count = min(wanted, self.size - self._taken)
            self._taken += count
        return count

    def give_back(self, count: int) -> None:
        with self._lock:
            self._taken -= count

    def reclaim(self) -> None:
        """Free the places of processes that have died."""


class SharedRoom(Room):
    """The room of a prefork pool, which its children inherit. Each counts its own places in shared memory."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        cells = memoryview(mmap.mmap(-1, 8 * (2 * MOST_PROCESSES + 1))).cast("q")
        self._pids, self._counts, self._rows = cells[:MOST_PROCESSES], cells[MOST_PROCESSES:-1], cells[-1:]
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - The system frees its lock when the holder is killed.
        self._row = self._pid = 0

    @property
    def free(self) -> int:
        return self.size - sum(self._counts[: self._rows[0]])

    def take(self, wanted: int) -> int:
        with self._locked():
            if self._pid != os.getpid():
                self._enter()
            count = min(wanted, self.free)
            self._counts[self._row] += count
        return count

    def give_back(self, count: int) -> None:
        with self._lock:
            self._counts[self._row] -= count

    def reclaim(self) -> None:
        with self._locked():
            self._forget_dead()

    def _enter(self) -> None:
        self._pid = os.getpid()
        self._forget_dead()
        self._row = next(row for row, pid in enumerate(self._pids) if pid in (0, self._pid))
        self._pids[self._row], self._counts[self._row] = self._pid, 0
        self._rows[0] = max(self._rows[0], self._row + 1)

    def _forget_dead(self) -> None:
        for row, pid in enumerate(self._pids[: self._rows[0]]):
            if pid and not _exists(pid):
                self._pids[row] = self._counts[row] = 0

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            fcntl.lockf(self._file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.lockf(self._file, fcntl.LOCK_UN)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
