"""Runs the steps that may have killed a process, one at a time. `coordinator/suspects.py` has the rules.

A suspect that must wait is left unclaimed, so it holds no thread and any other worker may take it.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Attempt, Claim, Claimant, NodeId, Renew, Suspect
from orchestrator.runtime.commit.committer import Committer
from orchestrator.runtime.threads import Threads
from orchestrator.runtime.worker.hand import Hand, Hands
from orchestrator.runtime.worker.host import Host

POLL_SECONDS = 0.02
MANY = 8


class OnLoop(Protocol):
    """How a suspect that is an async task is run."""

    def take_place(self) -> bool: ...

    def leave(self) -> None: ...

    def begin(self, attempt: Attempt, asked_at: float, on_end: Callable[[], object]) -> None: ...


@dataclass
class _Probation:
    suspect: Suspect
    is_async: bool
    attempt: Attempt | None = None
    ends_at: float = math.inf


class Suspects:
    def __init__(
        self,
        committer: Committer,
        claimant: Claimant,
        hands: Hands,
        host: Host,
        threads: Threads,
        work_through: Callable[[Hand], None],
        on_loop: OnLoop,
    ) -> None:
        self._threads, self._on_loop = threads, on_loop
        self._committer, self._claimant, self._hands, self._host = committer, claimant, hands, host
        self._work_through = work_through
        self._lock = threading.Lock()
        self._waiting: dict[NodeId, _Probation] = {}
        self._current: _Probation | None = None
        self.isolating = False
        """While this is set, no other attempt may begin in this process."""
        self.awaits_place = False
        """While this is set, the next place for an async task is a suspect's."""

    @property
    def are_many(self) -> bool:
        """A thousand async tasks that were lost together would take hours to clear one by one."""
        return len(self._waiting) >= MANY

    def try_on_loop(self, suspects: list[Suspect]) -> None:
        with self._lock:
            self._waiting.update((suspect.node, _Probation(suspect, is_async=True)) for suspect in suspects)
        self._threads.start("probation", partial(self.try_each, []))

    def try_each(self, suspects: list[Suspect]) -> None:
        """If another suspect is still on probation, these wait for its thread, or for their next message."""
        with self._lock:
            self._waiting.update((suspect.node, _Probation(suspect, is_async=False)) for suspect in suspects)
        while not self._host.is_stopping():
            with self._lock:
                previous = self._current
                if not self._waiting or (previous and time.monotonic() < previous.ends_at):
                    return
                self._current = probation = self._waiting.pop(next(iter(self._waiting)))
                self.isolating = probation.suspect.isolated
            try:
                if previous:
                    self._clear(previous)
                self._try(probation)
            finally:
                if not (probation.is_async and probation.attempt):  # A coroutine ends its probation when it ends.
                    self._end(probation)

    def wait_out_isolation(self) -> None:
        """Other work waits no longer than the probation. Then it clears the suspect, and runs beside it."""
        while self.isolating and not self._host.is_stopping():
            if not self.clear_if_overdue():
                time.sleep(POLL_SECONDS)

    def clear_if_overdue(self) -> bool:
        probation = self._current
        if not (self.isolating and probation and time.monotonic() >= probation.ends_at):
            return False
        self._clear(probation)
        self._end(probation)
        return True

    def _try(self, probation: _Probation) -> None:
        suspect = probation.suspect
        seconds = suspect.probation / SECOND
        has_company = suspect.isolated and not self._wait_for_others(seconds)
        if probation.is_async and not self._wait_for_place():
            return
        asked_at, claimed = time.monotonic(), None
        try:
            claimed = self._committer.call(Claim([suspect.node], self._claimant, on_probation=True), patient=True)
        finally:
            if probation.is_async and not (claimed and claimed.attempts):
                self._on_loop.leave()
        if not claimed.attempts:
            return
        probation.attempt, probation.ends_at = claimed.attempts[0], time.monotonic() + seconds
        if has_company:  # A death would prove nothing. The next one makes the wait for the others twice as long.
            self._clear(probation)
            self.isolating = False
        if not probation.is_async:
            self._work_through(Hand(claimed.attempts, asked_at, slice=0, is_suspect=True))
            return
        ended = threading.Event()

        def on_end() -> None:
            self._end(probation)
            ended.set()

        self._on_loop.begin(probation.attempt, asked_at, on_end)
        ended.wait(seconds)

    def _wait_for_place(self) -> bool:
        self.awaits_place = True
        while not (has_place := self._on_loop.take_place()) and not self._host.is_stopping():
            time.sleep(POLL_SECONDS)
        self.awaits_place = False
        return has_place

    def _wait_for_others(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._hands.all() and time.monotonic() < deadline and not self._host.is_stopping():
            time.sleep(POLL_SECONDS)
        return not self._hands.all()

    def _clear(self, probation: _Probation) -> None:
        if claim := probation.attempt:
            cleared = Renew(claim.run_id, claim.seq, claim.token, self._claimant.lease, ends_probation=True)
            self._committer.call_many([cleared], patient=True)

    def _end(self, probation: _Probation) -> None:
        with self._lock:
            if self._current is probation:
                self._current, self.isolating = None, False
