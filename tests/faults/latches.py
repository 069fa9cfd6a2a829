"""Pause points and switches that a test works, and that handlers in other processes obey."""

import fcntl
from pathlib import Path

from tests.support.ledger import Ledger


class Latches:
    """A held latch is a locked file, so any number of handlers wait on it for free, and go on together."""

    def __init__(self, ledger: Ledger) -> None:
        self._directory = ledger.path.parent
        self._held = {}

    def hold(self, *names: str) -> None:
        for name in names:
            self._held[name] = (self._directory / f"{name}.latch").open("w")
            fcntl.flock(self._held[name], fcntl.LOCK_EX)

    def release(self, *names: str) -> None:
        """With no names, all of them."""
        for name in names or list(self._held):
            self._held.pop(name).close()

    def go_through(self, name: str) -> None:
        if (path := self._directory / f"{name}.latch").exists():
            with path.open() as latch:
                fcntl.flock(latch, fcntl.LOCK_SH)

    def switch(self, name: str) -> Path:
        """On while the file exists."""
        return self._directory / f"{name}.switch"
