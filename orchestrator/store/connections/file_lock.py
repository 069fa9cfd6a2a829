"""Lets one process at a time write to an SQLite file."""

import fcntl
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from orchestrator.model.errors import Busy, Unavailable


def lock_for_writing(database_path: str, timeout: float) -> AbstractContextManager[object]:
    """Older SQLite can corrupt a file if one process commits while another checkpoints, as a commit may."""
    return nullcontext() if sqlite3.sqlite_version_info >= (3, 51, 3) else locked(f"{database_path}-lock", timeout)


@contextmanager
def locked(path: str, timeout: float) -> Iterator[None]:
    """Holds a lock file. The filelock package would not do, because its fork hook deadlocks with `forks`."""
    deadline = time.monotonic() + timeout
    try:
        file = open(path, "ab", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise Unavailable(f"The database is unavailable: {error}") from None
    with file:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise Busy(f"A long transaction in another process holds {path}.")
            time.sleep(0.001)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not be enough if a handler has forked.
