"""Gives up an attempt that has outlasted its timeout."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future

from orchestrator.coordinator.attempts import timed_out
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Attempt, Outcome, Verdict
from orchestrator.model.failure import Failure
from orchestrator.runtime.threads import Threads
from orchestrator.runtime.worker.context import Context
from orchestrator.runtime.worker.host import Host
from orchestrator.runtime.worker.jobs import real_time
from orchestrator.runtime.worker.outcomes import Executed

CANCEL_SECONDS = 0.05  # A canceled coroutine usually ends within this time, and then leaves no thread behind.


def applies(claim: Attempt) -> bool:
    return claim.timeout is not None


def time_left(context: Context, began: float) -> tuple[float, Failure]:
    """Return the seconds that the attempt has left, and its failure if they run out. `began` is in `real_time`."""
    timeout = context.claim.timeout or 0
    return began + timeout / SECOND - real_time(), timed_out(timeout)


class Timeouts:
    """A thread cannot be killed, so an attempt with a timeout runs on one that can be left behind."""

    def __init__(self, threads: Threads, host: Host) -> None:
        self._threads, self._host = threads, host
        self.abandoned: set[Future[Outcome]] = set()
        """The attempts that have timed out and whose threads still run."""
        self.has_company: Callable[[], bool] = bool
        """Whether async tasks would put off the end of the process, so that a handler may still succeed late."""

    def run(self, context: Context, timeout: int, call: Callable[[], Outcome]) -> Executed:
        outcome: Future[Outcome] = Future()
        variables, seconds = contextvars.copy_context(), timeout / SECOND

        def attempt() -> None:
            try:
                outcome.set_result(variables.run(call))
            except BaseException as error:
                outcome.set_exception(error)

        self._host.set_alarm(seconds)
        try:
            thread = self._threads.start("attempt", attempt)
            thread.join(min(seconds, threading.TIMEOUT_MAX))
        finally:
            self._host.set_alarm(None)
        if outcome.done():
            return Executed(outcome.result())
        self.abandoned.add(outcome)
        outcome.add_done_callback(self.abandoned.discard)
        context.give_up()
        thread.join(CANCEL_SECONDS)
        may_end = outcome.done() or not self._host.kills_on_timeout or self.has_company()
        return Executed(Outcome(Verdict.ERRED, failure=timed_out(timeout)), late=outcome if may_end else None)
