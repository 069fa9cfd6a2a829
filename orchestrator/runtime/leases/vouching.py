"""Writes a worker process's voucher, which names the claims that the process has had for a while."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Claimant
from orchestrator.model.errors import Busy
from orchestrator.model.vouchers import ClaimId, Voucher
from orchestrator.runtime.clock import Clock
from orchestrator.runtime.leases.keeper import silence_seconds
from orchestrator.runtime.threads import Threads
from orchestrator.store.store import Store

Claims = Callable[[], tuple[list[ClaimId], list[ClaimId]]]
"""Gives every claim that the process has, and those of them whose outcome only waits to be committed."""


class Vouching:
    """A claim that the process does not know of, because the reply was lost, is never named, and so it lapses."""

    def __init__(
        self,
        claimant: Claimant,
        claims: Claims,
        sign_of_life: Callable[[], None],
        store: Store,
        clock: Clock,
        threads: Threads,
    ) -> None:
        self._claimant, self._claims, self._sign_of_life = claimant, claims, sign_of_life
        self._store, self._clock = store, clock
        self._period, self._silence = claimant.lease / SECOND / 5, silence_seconds(claimant.lease)
        self._first_seen: dict[ClaimId, float] = {}
        self._ended: set[ClaimId] = set()
        self._written = Voucher(claimant.id, claimant.process, 0, frozenset())
        self._written_at = -math.inf
        self._signed_at = time.monotonic()
        self._loop = threads.loop("vouching for claims", self._vouch, self._silence / 4)

    def start(self) -> None:
        self._sign_of_life()  # The keeper must know of this process before a handler can hold its interpreter.
        self._loop.poke()

    def _vouch(self) -> None:
        if self._loop.stopped:
            return
        now, (claims, ended) = time.monotonic(), self._claims()
        self._first_seen = {claim: self._first_seen.get(claim, now) for claim in claims}
        old = {claim for claim, seen in self._first_seen.items() if now - seen >= self._period}
        delayed, self._ended = self._ended.intersection(ended), set(ended)
        if (
            now - self._signed_at > self._silence  # The keeper has vouched for all claims, and that must now end.
            or not (old <= (self._written.claims or set()) and delayed <= self._written.ended)
            or ((old or delayed) and now - self._written_at >= self._period)
        ):
            claimant = self._claimant
            until = self._clock.now() + claimant.lease
            voucher = Voucher(claimant.id, claimant.process, until, frozenset(claims), frozenset(ended))
            with suppress(Busy):  # SQLite has one writer. While another has the lock, no lease can expire either.
                self._store.fleet.put_voucher(voucher)
                self._written, self._written_at = voucher, now
        # If the write above hangs or fails, no sign is given, and the keeper tries on its own connection.
        self._sign_of_life()
        self._signed_at = time.monotonic()

    def stop(self) -> None:
        self._loop.stop()
