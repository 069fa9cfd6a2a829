"""The one clock that judges leases and timers, and the ids that sort by it."""

import os
import random
import time

from orchestrator.store import due_work
from orchestrator.store.connections.database import Database

RESYNC_NS = 5_000_000_000
PROMPT_NS = 2_000_000
DRIFT_NS = 20_000_000  # two clocks may part by a microsecond in this time


class Clock:
    """PostgreSQL's time, kept as an offset that errs early. Without a database, this machine's time."""

    def __init__(self, database: Database | None = None) -> None:
        self._database = database
        self._offset = 0
        self._synced: int | None = None
        self.skew = 0  # tests move time with it

    def now(self) -> int:
        if self._database is None:
            return time.time_ns() // 1000 + self.skew
        if self._synced is None or time.monotonic_ns() - self._synced > RESYNC_NS:
            self._sync(self._database)
        return time.monotonic_ns() // 1000 + self._offset + self.skew

    def _sync(self, database: Database) -> None:
        offset = None if self._synced is None else self._offset - (time.monotonic_ns() - self._synced) // DRIFT_NS
        with database.read() as connection:
            for _ in range(3):
                asked = time.monotonic_ns()
                answer = due_work.clock(connection)
                answered = time.monotonic_ns()
                # A slow reply bounds the offset only loosely, so what earlier replies showed is kept if it fits.
                least, most = answer - answered // 1000, answer - asked // 1000
                offset = offset if offset is not None and least <= offset <= most else least
                if answered - asked < PROMPT_NS:
                    break
        self._offset, self._synced = offset or 0, answered


# Not os.urandom, which lets go of the interpreter and so sends a busy client's threads to the back of the line.
_noise = random.Random()
os.register_at_fork(after_in_child=_noise.seed)


def new_id() -> str:
    """A version 7 UUID. New rows then land beside each other in every index."""
    stamp, noise = f"{time.time_ns() // 1_000_000:012x}", f"{_noise.getrandbits(72):018x}"
    return f"{stamp[:8]}-{stamp[8:]}-7{noise[:3]}-8{noise[3:6]}-{noise[6:]}"
