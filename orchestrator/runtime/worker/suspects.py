"""Runs the steps that may have killed a process, one at a time. `coordinator/suspects.py` has the rules.

A suspect that must wait is left unclaimed, so it holds no thread and any other worker may take it.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Attempt, Claim, Claimant, NodeId, Renew, Suspect
from orchestrator.runtime.commit.committer import Committer
from orchestrator.runtime.worker.hand import Hand, Hands
from orchestrator.runtime.worker.host import Host

POLL_SECONDS = 0.02


@dataclass
class _Probation:
    suspect: Suspect
    attempt: Attempt | None = None
    ends_at: float = math.inf


class Suspects:
    def __init__(
        self, committer: Committer, claimant: Claimant, hands: Hands, host: Host, work_through: Callable[[Hand], None]
    ) -> None:
        self._committer, self._claimant, self._hands, self._host = committer, claimant, hands, host
        self._work_through = work_through
        self._lock = threading.Lock()
        self._waiting: dict[NodeId, Suspect] = {}
        self._current: _Probation | None = None
        self.isolating = False
        """While this is set, no other attempt may begin in this process."""

    def try_each(self, suspects: list[Suspect]) -> None:
        """If another suspect is still on probation, these wait for its thread, or for their next message."""
        with self._lock:
            self._waiting.update((suspect.node, suspect) for suspect in suspects)
        while not self._host.is_stopping():
            with self._lock:
                previous = self._current
                if not self._waiting or (previous and time.monotonic() < previous.ends_at):
                    return
                self._current = probation = _Probation(self._waiting.pop(next(iter(self._waiting))))
                self.isolating = probation.suspect.isolated
            try:
                if previous:
                    self._clear(previous)
                self._try(probation)
            finally:
                self._end(probation)

    def wait_out_isolation(self) -> None:
        """Other work waits no longer than the probation. Then it clears the suspect, and runs beside it."""
        while self.isolating and not self._host.is_stopping():
            probation = self._current
            if probation and time.monotonic() >= probation.ends_at:
                self._clear(probation)
                self._end(probation)
            else:
                time.sleep(POLL_SECONDS)

    def _try(self, probation: _Probation) -> None:
        suspect = probation.suspect
        seconds = suspect.probation / SECOND
        has_company = suspect.isolated and not self._wait_for_others(seconds)
        asked_at = time.monotonic()
        claimed = self._committer.call(Claim([suspect.node], self._claimant, on_probation=True), patient=True)
        if not claimed.attempts:
            return
        probation.attempt, probation.ends_at = claimed.attempts[0], time.monotonic() + seconds
        if has_company:  # A death would prove nothing. The next one makes the wait for the others twice as long.
            self._clear(probation)
            self.isolating = False
        self._work_through(Hand(claimed.attempts, asked_at, slice=0, is_suspect=True))

    def _wait_for_others(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._hands.open and time.monotonic() < deadline and not self._host.is_stopping():
            time.sleep(POLL_SECONDS)
        return not self._hands.open

    def _clear(self, probation: _Probation) -> None:
        if claim := probation.attempt:
            cleared = Renew(claim.run_id, claim.seq, claim.token, self._claimant.lease, ends_probation=True)
            self._committer.call_many([cleared], patient=True)

    def _end(self, probation: _Probation) -> None:
        with self._lock:
            if self._current is probation:
                self._current, self.isolating = None, False
