"""Follows the handlers that go on after their timeout has been committed, and reports how each one ends."""

import threading
from concurrent.futures import Future
from contextlib import suppress

from orchestrator.model.commands import Finish, Outcome
from orchestrator.runtime.commit.committer import Committer, Ticket
from orchestrator.runtime.worker.context import Context
from orchestrator.runtime.worker.outcomes import RELEASED


class Stragglers:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._reported: dict[Context, threading.Event] = {}  # Each event is set once the end has been committed.

    def follow(self, context: Context, late: Future[Outcome]) -> None:
        claim, reported = context.claim, threading.Event()
        self._reported[context] = reported

        def report(_: object) -> None:
            outcome = late.result() if late.exception() is None else RELEASED
            finish = Finish(claim.run_id, claim.seq, claim.token, outcome)
            self._committer.submit(Ticket(finish, done, patient=True))

        def done(_: object) -> None:
            self.forget(context)
            reported.set()

        late.add_done_callback(report)

    def running(self) -> list[Context]:
        return list(self._reported.copy())

    def forget(self, context: Context) -> None:
        """Stop renewing its lease. Its end is still reported, because a late success always counts."""
        self._reported.pop(context, None)

    def wait(self, seconds: float) -> bool:
        """Give each handler some real time to end, once, before a test's clock skips ahead. Returns whether any ran."""
        found = bool(self._reported)
        with suppress(KeyError):
            while True:
                self._reported.popitem()[1].wait(seconds)
        return found
