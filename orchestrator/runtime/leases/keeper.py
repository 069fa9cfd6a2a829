"""Starts a worker's lease keeper, replaces it if it dies, and ends it. `keeper_program.py` says what it does."""

import json
import logging
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from orchestrator.model.bounds import SECOND
from orchestrator.runtime.leases import keeper_program
from orchestrator.runtime.threads import Threads
from orchestrator.store.writes.vouchers import BareStatement

log = logging.getLogger("orchestrator.worker")

LONGEST_SILENCE_SECONDS = 1.0
CHECK_SECONDS = 0.5


def silence_seconds(lease: int) -> float:
    """For how long a process may give no sign of life before the keeper speaks for it."""
    return min(lease / SECOND / 5, LONGEST_SILENCE_SECONDS)


class Keeper:
    """One serves a worker and all the children of its pool, which inherit this object and call `sign_of_life`."""

    def __init__(self, worker: str, lease: int, statement: BareStatement, threads: Threads) -> None:
        # Both ends stay open here, so that a new keeper can take over the pipe, and no write ever raises SIGPIPE.
        self._reading, self._writing = os.pipe()
        os.set_blocking(self._writing, False)
        self._orders = keeper_program.Orders(
            parent=os.getpid(),
            pipe=self._reading,
            path=[os.path.abspath(entry) for entry in sys.path],
            worker=worker,
            lease=lease,
            silence=silence_seconds(lease),
            period=lease / SECOND / 5,
            driver=statement.driver,
            parameters=statement.parameters,
            statement=statement.sql,
        )
        self._command = _command()
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._stopped = False
        self._loop = threads.loop("supervision of the lease keeper", self._keep_running, CHECK_SECONDS)

    def start(self) -> None:
        if self._command is None:
            log.warning(
                "This program has no Python interpreter to run a lease keeper with. A task that holds the GIL for "
                "longer than the lease will be taken for lost. Run such tasks in `orchestrator worker`."
            )
            return
        self._loop.run_once()  # The first task may hold the interpreter before the loop's thread has had it.
        self._loop.poke()

    def sign_of_life(self) -> None:
        if not self._stopped:
            with suppress(BlockingIOError):  # No keeper is reading.
                os.write(self._writing, b"%d\n" % os.getpid())

    def _keep_running(self) -> None:
        with self._lock:
            if self._stopped or not self._command or (self._process and self._process.poll() is None):
                return
            # In a session of its own, it gets no signal from the terminal, such as Ctrl-C.
            ended, self._process = (
                self._process,
                subprocess.Popen(
                    self._command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[self._reading],
                    start_new_session=True,
                ),
            )
            assert self._process.stdin
            with self._process.stdin as orders:
                orders.write(json.dumps(self._orders).encode())
        if ended:
            log.warning("The lease keeper ended with status %d, and has been replaced.", ended.returncode)

    def stop(self) -> None:
        with self._lock:
            if self._stopped:
                return
            self._stopped = True
            if self._process:
                self._process.kill()
                self._process.wait()
        self._loop.stop()
        os.close(self._reading)
        os.close(self._writing)


def _command() -> list[str] | None:
    """In a frozen app or a server such as uWSGI, `sys.executable` is the host itself, which must not be run again."""
    program = Path(keeper_program.__file__ or "")
    if getattr(sys, "frozen", False) or not program.is_file():
        return None
    installed = Path(sys.exec_prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}")
    for python in (Path(sys.executable or ""), installed):
        if python.name.lower().startswith(("python", "pypy")) and python.is_file():
            # These options skip the site's start-up hooks, and keep the program's folder off the import path.
            return [str(python), "-S", "-P", str(program)]
    return None
