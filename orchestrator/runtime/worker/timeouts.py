"""Gives up an attempt that has outlasted its timeout, or that has sent no heartbeat for too long."""

import contextvars
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future

from orchestrator.coordinator.attempts import timed_out
from orchestrator.coordinator.handed_out import went_silent
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Attempt, Outcome, Verdict
from orchestrator.model.failure import Failure
from orchestrator.runtime.clock import real_time
from orchestrator.runtime.threads import Threads
from orchestrator.runtime.worker.context import Context
from orchestrator.runtime.worker.host import Host
from orchestrator.runtime.worker.outcomes import Executed

CANCEL_SECONDS = 0.05  # A canceled coroutine usually ends within this time, and then leaves no thread behind.


def applies(claim: Attempt) -> bool:
    return bool(claim.timeout or claim.heartbeat)


def time_left(context: Context, began: float) -> tuple[float, Failure]:
    """Return the seconds that the attempt has left, and its failure if they run out. `began` is in `real_time`."""
    timeout, heartbeat = context.claim.timeout, context.claim.heartbeat
    deadline = began + timeout / SECOND if timeout else math.inf
    if heartbeat and (silent_at := max(began, context.heard_at) + heartbeat / SECOND) < deadline:
        return silent_at - real_time(), went_silent(heartbeat)
    return deadline - real_time(), timed_out(timeout or 0)


class Timeouts:
    """A thread cannot be killed, so an attempt with a timeout runs on one that can be left behind."""

    def __init__(self, threads: Threads, host: Host) -> None:
        self._threads, self._host = threads, host
        self.abandoned: set[Future[Outcome]] = set()
        """The attempts that have timed out and whose threads still run."""
        self.has_company: Callable[[], bool] = bool
        """Whether async tasks would put off the end of the process, so that a handler may still succeed late."""

    def run(self, context: Context, call: Callable[[], Outcome]) -> Executed:
        outcome: Future[Outcome] = Future()
        variables, began = contextvars.copy_context(), real_time()

        def attempt() -> None:
            try:
                outcome.set_result(variables.run(call))
            except BaseException as error:
                outcome.set_exception(error)

        seconds, failure = time_left(context, began)
        self._host.set_alarm(max(seconds, 0))
        try:
            thread = self._threads.start("attempt", attempt)
            while seconds > 0:
                thread.join(min(seconds, threading.TIMEOUT_MAX))
                if outcome.done():
                    break
                seconds, failure = time_left(context, began)
                self._host.set_alarm(max(seconds, 0))
        finally:
            self._host.set_alarm(None)
        if outcome.done():
            return Executed(outcome.result())
        self.abandoned.add(outcome)
        outcome.add_done_callback(self.abandoned.discard)
        context.give_up()
        thread.join(CANCEL_SECONDS)
        may_end = outcome.done() or not self._host.kills_on_timeout or self.has_company()
        return Executed(Outcome(Verdict.ERRED, failure=failure), late=outcome if may_end else None)
