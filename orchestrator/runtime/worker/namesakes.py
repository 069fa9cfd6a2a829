"""Keeps a worker from running its own function for another service's step of the same name."""

import math
import time
from contextlib import suppress

from orchestrator.authoring.registry import Registry
from orchestrator.model.errors import Unavailable
from orchestrator.model.fleet import Presence
from orchestrator.model.homes import Fit, Wanted, fit
from orchestrator.runtime.clock import Clock
from orchestrator.store.store import Store

TRUSTED_SECONDS = 1.0


class Namesakes:
    """The fleet is read only once a step has come whose function is not surely this worker's."""

    def __init__(self, registry: Registry, store: Store, clock: Clock, worker_id: str) -> None:
        self._registry, self._store, self._clock, self._id = registry, store, clock, worker_id
        self._others: list[Presence] = []
        self._read_at = self._asked_at = -math.inf

    def home_for(self, wanted: Wanted) -> str | None:
        """Return the home of this worker's function, if that is to run.

        It is called in a transaction, so it reads nothing.
        """
        homes = self._registry.homes
        own = fit(wanted, homes, self._registry.module_names)
        if own is Fit.LIKELY:
            now = time.monotonic()
            if now - self._read_at > TRUSTED_SECONDS:
                self._asked_at = now
                return None
            if any(other.fit(wanted) is Fit.SURE for other in self._others if other.serves(wanted.queue)):
                return None
        return homes[wanted.name] if own else None

    def catch_up(self, since: float) -> bool:
        """Read the fleet if a step was turned down for want of that. Returns whether to claim it again."""
        if self._asked_at < since:
            return False
        with suppress(Unavailable):
            now = self._clock.now()
            self._others = [
                one for one in self._store.fleet.presences() if one.alive_until > now and one.id != self._id
            ]
            self._read_at = time.monotonic()
        return True
