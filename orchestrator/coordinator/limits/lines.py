"""The line of nodes that wait for a limit or a rate: highest priority first, and then first come."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import TypeVar

from orchestrator.model.state import Waiter

T = TypeVar("T")

FRONT = Waiter(-(2**30), -(2**62), "", 0)
"""Every waiter comes after this one."""


class Line:
    """A batch's view of one line. It reads the stored waiters a page at a time, and merges in those that it adds."""

    def __init__(self, read_after: Callable[[Waiter], list[Waiter]], after: Waiter = FRONT) -> None:
        self._read_after = read_after
        self._read_to: Waiter | None = after  # It is None once every stored waiter has been read.
        self._known: list[Waiter] = []

    def join(self, waiter: Waiter) -> None:
        heappush(self._known, waiter)

    def first(self, if_waiting: Callable[[Waiter], T | None]) -> T | None:
        """Return what `if_waiting` gives for the first waiter.

        It must give None for a waiter that has left the line.
        """
        while True:
            if self._read_to and (not self._known or self._known[0] > self._read_to):
                stored = self._read_after(self._read_to)
                self._read_to = stored[-1] if stored else None
                for waiter in stored:
                    self.join(waiter)
            elif not self._known:
                return None
            elif found := if_waiting(self._known[0]):
                return found
            else:
                heappop(self._known)
