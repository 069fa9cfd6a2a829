"""The lease keeper: a small process that vouches for a worker's processes while they cannot speak for themselves.

Each of them writes its process id to a pipe several times a second. One that falls silent, but is neither dead nor
stopped, is busy: most likely a C call holds its interpreter. The keeper then writes its voucher for it.

This file is run as a program. It imports nothing of ours, and imports the rest only when a process falls silent,
so that it starts at once and stays small.
"""

import json
import os
import select
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from importlib import import_module
from typing import Any, TypedDict


class Orders(TypedDict):
    """What the keeper reads from its standard input. A command line would show the password to other users."""

    parent: int
    pipe: int
    path: list[str]
    worker: str
    lease: int
    silence: float
    """After this many seconds without a sign of life, the keeper vouches for a process."""
    period: float
    """It then vouches again this often."""
    driver: str
    parameters: dict[str, Any]
    statement: str
    """It takes the worker's id, the process's number and the lease."""


class Keeper:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._due: dict[int, float] = {}  # This holds when each process is next to be vouched for.
        self._silent: dict[int, Any] = {}  # A psutil.Process can tell if its id has gone to another process.

    def run(self) -> None:
        pipe, silence = self._orders["pipe"], self._orders["silence"]
        # The end of the pipe is not enough, because a child that a task has forked may keep the pipe open.
        while os.getppid() == self._orders["parent"]:
            if select.select([pipe], [], [], silence / 4)[0]:
                if not (signs := os.read(pipe, 1 << 20)):
                    return
                for pid in map(int, signs.split()):
                    self._due[pid] = time.monotonic() + silence
                    self._silent.pop(pid, None)
            for pid in [pid for pid, due in self._due.items() if due <= time.monotonic()]:
                self._look_at(pid)

    def _look_at(self, pid: int) -> None:
        import psutil

        with suppress(psutil.NoSuchProcess):
            process = self._silent[pid] = self._silent.get(pid) or psutil.Process(pid)
            if process.is_running():
                self._due[pid] = time.monotonic() + self._orders["period"]
                # A database that does not answer must not keep the keeper from watching, or from exiting.
                threading.Thread(target=self._vouch, args=(process,), daemon=True).start()
                return
        del self._due[pid]
        self._silent.pop(pid, None)

    def _vouch(self, process: Any) -> None:
        """Each time takes a new connection and one statement, so that nothing goes stale and any pooler will do."""
        orders = self._orders
        if not _can_run(process):
            return
        driver = import_module(orders["driver"])
        number = 0 if process.pid == orders["parent"] else process.pid
        with suppress(driver.Error), closing(driver.connect(**orders["parameters"])) as connection:
            if _can_run(process):  # Connecting may have taken a while.
                connection.execute(orders["statement"], (orders["worker"], number, orders["lease"]))


def _can_run(process: Any) -> bool:
    import psutil

    halted = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() not in halted
    return False


def main() -> None:
    # A service manager may signal every process at once, and the worker still needs its keeper while it drains.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if text := sys.stdin.read():
        orders: Orders = json.loads(text)
        sys.path[:] = orders["path"]
        Keeper(orders).run()
    os._exit(0)  # A thread may still be waiting for the database.


if __name__ == "__main__":
    main()
