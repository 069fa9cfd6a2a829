"""Slows down whoever keeps sending wrong tokens."""

import math
import threading
import time
from collections import OrderedDict

from werkzeug.exceptions import TooManyRequests

MOST_FAILURES = 10
WINDOW_SECONDS = 60
MOST_ADDRESSES = 10_000


class Throttle:
    """Counts each address's failures in the minute that begins with its first. Each process counts for itself."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._windows: OrderedDict[str, tuple[float, int]] = OrderedDict()  # Each has its end and its failures.

    def check(self, address: str) -> None:
        end, failures = self._windows.get(address, (0, 0))
        if failures >= MOST_FAILURES and (left := math.ceil(end - time.monotonic())) > 0:
            message = f"Too many wrong tokens have come from this address. Try again in {left} s."
            raise TooManyRequests(message, retry_after=left)

    def note_failure(self, address: str) -> None:
        with self._lock:
            now = time.monotonic()
            while self._windows and (
                next(iter(self._windows.values()))[0] <= now or len(self._windows) > MOST_ADDRESSES
            ):
                self._windows.popitem(last=False)
            end, failures = self._windows.get(address, (now + WINDOW_SECONDS, 0))
            self._windows[address] = end, failures + 1
