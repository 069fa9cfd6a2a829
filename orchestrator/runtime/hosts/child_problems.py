"""Carries the problems of a prefork pool's children to their parent, which reports for the whole worker."""

import mmap
import os
import time
from contextlib import suppress

import msgspec

PLACES = 251
PLACE_BYTES = 4096
MOST_CHARACTERS = 600  # JSON takes at most six bytes for each, so they fit in a place.
REPORT_SECONDS = 0.5
VALID_SECONDS = 2


class ChildProblems:
    """Shared memory with a place for each process id. It has no lock that a killed child could leave taken.

    A child writes only while it has a problem, so one that shares its place can hide it only behind another problem.
    """

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, PLACES * PLACE_BYTES)

    def report(self, problems: list[str]) -> None:
        """A report soon expires, so a child that recovers or dies need not take it back."""
        if problems:
            at = os.getpid() % PLACES * PLACE_BYTES
            text = f"In process {os.getpid()}: {' '.join(problems)}"[:MOST_CHARACTERS]
            record = msgspec.json.encode((time.monotonic() + VALID_SECONDS, text))
            self._memory[at : at + PLACE_BYTES] = record.ljust(PLACE_BYTES)

    def current(self) -> list[str]:
        found = []
        for at in range(0, PLACES * PLACE_BYTES, PLACE_BYTES):
            if self._memory[at]:
                with suppress(msgspec.DecodeError, UnicodeError):  # A child is writing it just now.
                    until, text = msgspec.json.decode(self._memory[at : at + PLACE_BYTES], type=tuple[float, str])
                    if until > time.monotonic():
                        found.append(text)
        return found
