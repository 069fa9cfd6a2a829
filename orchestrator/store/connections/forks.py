"""Makes a fork safe for SQLite.

A child that inherits an open file believes that it holds its parent's locks, and one that is forked while
another thread is inside the library inherits a mutex that nobody will release.
"""

import threading
import weakref
from collections import Counter
from typing import Protocol

from orchestrator import process_hooks

PATIENCE_SECONDS = 5


class Closable(Protocol):
    def close(self) -> None: ...


class Gate(process_hooks.ProcessAware):
    """Threads hold it while they use SQLite. A fork waits for them, and they wait for a fork."""

    def __init__(self) -> None:
        self.after_fork_in_child()

    def after_fork_in_child(self) -> None:
        self.databases: weakref.WeakSet[Closable] = weakref.WeakSet()
        self._changed = threading.Condition()
        self._inside: Counter[int] = Counter()
        self._forks = 0

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            while self._forks and thread not in self._inside:
                self._changed.wait()
            self._inside[thread] += 1

    def __exit__(self, *_: object) -> None:
        thread = threading.get_ident()
        with self._changed:
            self._inside[thread] -= 1
            if self._inside[thread] <= 0:
                del self._inside[thread]
                self._changed.notify_all()

    def before_fork(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: self._inside.keys() <= {thread}, PATIENCE_SECONDS)
            in_use = bool(self._inside)  # A transactional task may be the one that forks.
        for database in () if in_use else list(self.databases):
            database.close()

    def after_fork_in_parent(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


gate = Gate()  # SQLite's locks and mutexes belong to the process, so all engines must share this.
process_hooks.join(gate)


def close_first(database: Closable) -> None:
    gate.databases.add(database)
