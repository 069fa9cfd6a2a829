"""Callers that start or signal a run in their own transaction, and then leave it open for longer than a lease."""

import time
from contextlib import suppress

from sqlalchemy.exc import OperationalError

from orchestrator import Unavailable
from orchestrator.model.state import State
from tests.chaos import flows
from tests.chaos.load import STUCK_SECONDS, Load
from tests.chaos.site import Site
from tests.support.waiting import eventually

DELAYED = ("locked", "limited")
"""The workflows whose runs may have to wait for these callers."""


class Callers:
    def __init__(self, site: Site, load: Load, length: float) -> None:
        self._engine, self._application = site.cluster.engine, site.application()
        self._load, self._length = load, length

    def signal(self, n: int, commit: bool) -> None:
        run = self._load.start("locked", n, flows.locked(n))

        def has_begun():
            return any(node.spec.name == "dawdle" and node.state is not State.READY for node in run.outline())

        eventually(has_begun, STUCK_SECONDS, ignoring=Unavailable)
        key = f"added-{n}"
        if self._linger(commit, lambda **own: run.signal(flows.added, n, idempotency_key=key, **own)):
            self._load.signals.add((run.workflow_id, key))
        else:
            self._load.signal(run.workflow_id, flows.added, n)

    def start(self, n: int, commit: bool) -> None:
        """The workflow has a limit, which the load's own runs share."""
        started = []

        def start(**own):
            started.append(self._engine.start(flows.limited(n), idempotency_key=f"limited-{n}", **own))

        if self._linger(commit, start):
            self._load.runs[started[0].run_id] = ("limited", n)
        else:
            self._load.start("limited", n, flows.limited(n))

    def _linger(self, commit: bool, request) -> bool:
        """Returns whether the request is known to have committed."""
        with suppress(Unavailable, OperationalError), self._application.connect() as connection:
            connection.begin()
            request(connection=connection)
            time.sleep(self._length)
            if commit:
                connection.commit()
                return True
        return False
