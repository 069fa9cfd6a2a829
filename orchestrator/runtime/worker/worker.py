"""What a worker does with a message: claim, run, commit, and go on in place."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING

from msgspec.structs import replace

from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import (
    Attempt,
    Claim,
    Claimant,
    Claimed,
    Finish,
    Finished,
    NodeId,
    Outcome,
    Renew,
    Renewal,
    Verdict,
    Wake,
)
from orchestrator.model.errors import Unavailable
from orchestrator.model.failure import Failure
from orchestrator.model.spec import Kind
from orchestrator.runtime.celery.notices import Notice
from orchestrator.runtime.commit.committer import Ticket
from orchestrator.runtime.loops import Loop
from orchestrator.runtime.worker.context import Context
from orchestrator.runtime.worker.executor import COMMITTED, Executed, Executor
from orchestrator.runtime.worker.namesakes import Namesakes
from orchestrator.store import due_work

if TYPE_CHECKING:
    from orchestrator.runtime.process import Runtime

log = logging.getLogger("orchestrator.worker")

SLICE_SECONDS = 0.25  # then successors go through the broker, so that other runs get a turn
HOLD_SECONDS = 0.02  # of handlers' time, before unstarted claims are handed back
CALM_SECONDS = 0.02  # for which "nothing has a priority" is believed
RENEW_SECONDS = 0.25
MOST_HOPS = 3
RELEASED = Outcome(Verdict.RELEASED)


class Shift:
    """The claims that one message led to, worked through by one thread."""

    def __init__(self, attempts: list[Attempt]) -> None:
        self.held = deque(attempts)
        self.size = len(attempts)
        self.replies: SimpleQueue[None] = SimpleQueue()
        self.began = time.monotonic()
        self.running: Context | None = None
        self.running_since = 0.0
        self.delayed = 0.0  # how long handlers have kept the held claims waiting

    def is_overdue(self) -> bool:
        running_for = time.monotonic() - self.running_since if self.running else 0
        return self.delayed + running_for > HOLD_SECONDS

    def take(self) -> Attempt | None:
        try:
            return self.held.popleft()
        except IndexError:  # the watchdog takes from it too
            return None


class Worker:
    def __init__(self, runtime: "Runtime", id: str, queues: frozenset[str] | None) -> None:
        self._runtime, self._committer, self._queues = runtime, runtime.committer, queues
        registry = runtime.registry
        self._namesakes = Namesakes(runtime, id)
        self.claimant = Claimant(
            id, runtime.lease, queues, registry.tasks, registry.workflows, home_for=self._namesakes.home_for
        )
        self.executor = Executor(runtime)
        self.is_stopping: Callable[[], bool] = lambda: False
        self.after_attempt: Callable[[], None] | None = None
        """Called between attempts, with the last outcome committed, while a timed-out handler still runs."""
        self._shifts: set[Shift] = set()
        self._calm_until = 0.0
        self._watchdog = Loop("watchdog", self._hand_back_overdue, None)
        self._heartbeat = Loop("heartbeat", self._renew, min(RENEW_SECONDS, runtime.lease / SECOND / 8))
        self._tidier = Loop("dropping of idle scripts", self.executor.scripts.forget_idle, 5)
        self._renewing: set[Context] = set()
        self._stragglers: dict[Context, threading.Event] = {}  # Each event is set once the end has been reported.
        if not runtime.eager:
            self._heartbeat.poke()
            self._tidier.poke()

    def work(self, notice: Notice) -> None:
        address = notice.address
        if self.is_stopping():
            self._runtime.pass_on(notice)
        elif address.wake_at is not None:
            if not self._runtime.eager:  # the countdown ran on another clock
                time.sleep(min(max(address.wake_at - self._runtime.clock.now(), 0) / SECOND, SLICE_SECONDS))
            self._work_through(self._committer.call(Wake(notice.nodes, self.claimant), patient=True).attempts)
        else:
            self._work_urgent(address.priority)
            claimed = self._claim(notice.nodes)
            if claimed.unknown and notice.hops < MOST_HOPS and self._queues is not None:
                self._runtime.pass_on(notice._replace(nodes=claimed.unknown, hops=notice.hops + 1))
            self._work_through(claimed.attempts)

    def _claim(self, nodes: list[NodeId]) -> Claimed:
        began = time.monotonic()
        claimed = self._committer.call(Claim(nodes, self.claimant), patient=True)
        if claimed.unknown and self._namesakes.catch_up(began):
            again = self._committer.call(Claim(claimed.unknown, self.claimant), patient=True)
            return Claimed(claimed.attempts + again.attempts, again.unknown)
        return claimed

    def _work_urgent(self, above: int) -> None:
        """Priorities are kept in SQL, so they mean the same on every broker: more urgent work goes first."""
        while (self._runtime.eager or time.monotonic() >= self._calm_until) and not self.is_stopping():
            try:
                with self._runtime.database.watching() as connection:
                    urgent = due_work.most_urgent(connection, self._queues, above, most=8)
            except Unavailable:
                return
            if not urgent and not above:
                self._calm_until = time.monotonic() + CALM_SECONDS
            claims = (self._claim([node]) for node in urgent)
            attempts = next((claimed.attempts for claimed in claims if claimed.attempts), None)
            if attempts is None:
                return
            self._work_through(attempts)

    def _work_through(self, attempts: list[Attempt]) -> None:
        shift, unanswered = Shift(attempts), 0
        self._shifts.add(shift)
        try:
            while True:
                if shift.held and not self._runtime.eager and (shift.is_overdue() or self.is_stopping()):
                    self._hand_back(shift)
                if shift.held and (attempt := shift.take()):
                    if (shift.held or unanswered) and self._watchdog.interval is None and not self._runtime.eager:
                        self._watchdog.poke()
                    self._finish(shift, attempt, self._execute(shift, attempt))
                    unanswered += 1
                elif unanswered:
                    shift.delayed = 0
                    shift.replies.get()
                    unanswered -= 1
                else:
                    break
        finally:
            self._shifts.discard(shift)
        if self.after_attempt and self.executor.handlers.abandoned:
            self.after_attempt()

    def _execute(self, shift: Shift, attempt: Attempt) -> Executed:
        context = Context(self._runtime, attempt, self._emit)
        shift.running_since = time.monotonic()
        shift.running = context
        try:
            executed = self.executor.execute(context)
        finally:
            shift.running = None
            shift.delayed += time.monotonic() - shift.running_since
        if context.progress is not None and executed.outcome.verdict is not Verdict.SUCCEEDED:
            self._send_renewal(context)  # the next attempt may go on from here
        if failure := executed.outcome.failure:
            where = {"workflow_id": attempt.workflow_id, "node": attempt.node, "attempt": attempt.number}
            # The message may quote a payload, so it stays in the run's history.
            log.warning("%s failed with %s.", attempt.action, failure.type, extra=where)
        return executed

    def _finish(self, shift: Shift, attempt: Attempt, executed: Executed) -> None:
        if executed.outcome is COMMITTED:
            shift.replies.put(None)
            return
        in_slice = time.monotonic() - shift.began < SLICE_SECONDS and not self.executor.handlers.abandoned
        go_on = (in_slice and not self.is_stopping()) or self._runtime.eager
        claimant = self.claimant if go_on and executed.outcome.verdict is not Verdict.RELEASED else None
        outcome = replace(executed.outcome, straggling=self.claimant.lease) if executed.late else executed.outcome
        finish = Finish(attempt.run_id, attempt.seq, attempt.token, outcome, claimant)
        ticket = Ticket(finish, partial(self._finished, shift, attempt, executed), patient=True)
        self._committer.submit(ticket, idle=shift.size == 1)

    def _finished(self, shift: Shift, attempt: Attempt, executed: Executed, reply: Finished | Exception) -> None:
        outcome, replay, late = executed
        if late:
            self._follow_straggler(attempt, late)
        if replay and outcome.decision:
            decided = isinstance(reply, Finished) and reply.decided
            self.executor.scripts.settle(attempt.run_id, replay, decided, outcome.decision.awaited is None)
        if isinstance(reply, Finished):
            if reply.next:
                shift.held.append(reply.next)
        elif outcome.verdict is Verdict.SUCCEEDED and not isinstance(reply, Unavailable):
            failure = Failure("Unstorable", f"Its outcome could not be committed: {type(reply).__name__}.")
            verdict = Verdict.BLOCKED if attempt.kind is Kind.START and replay else Verdict.UNSTORABLE
            self._finish(shift, attempt, Executed(Outcome(verdict, failure=failure)))
            return
        shift.replies.put(None)

    def _follow_straggler(self, attempt: Attempt, late: Future[Outcome]) -> None:
        """The timeout is committed. Keep saying that the handler still runs, and report how it ends."""
        context, reported = Context(self._runtime, attempt, self._emit), threading.Event()
        self._stragglers[context] = reported

        def report(_: object) -> None:
            outcome = RELEASED if late.exception() else late.result()
            finish = Finish(attempt.run_id, attempt.seq, attempt.token, outcome)
            self._committer.submit(Ticket(finish, lambda _: reported.set(), patient=True))
            self._stragglers.pop(context, None)

        late.add_done_callback(report)

    def wait_for_stragglers(self, seconds: float) -> bool:
        """Give each handler some real time to end, once, before a clock skips ahead. Returns whether any ran."""
        found = bool(self._stragglers)
        with suppress(KeyError):
            while True:
                self._stragglers.popitem()[1].wait(seconds)
        return found

    def _hand_back_overdue(self) -> None:
        shifts = self._shifts.copy()
        self._watchdog.interval = HOLD_SECONDS / 2 if shifts else None
        for shift in shifts:
            if shift.held and shift.running and shift.is_overdue():
                self._hand_back(shift)
        if self._shifts:  # one may have begun while the interval was being cleared
            self._watchdog.interval = HOLD_SECONDS / 2

    def _hand_back(self, shift: Shift) -> None:
        while attempt := shift.take():
            release = Finish(attempt.run_id, attempt.seq, attempt.token, RELEASED)
            self._committer.submit(Ticket(release, lambda _: None, patient=True))

    def _renew(self) -> None:
        """Renews leases, stores progress, and learns which attempts are no longer wanted."""
        old = time.monotonic() - (self._heartbeat.interval or 0)
        for shift in self._shifts.copy():
            context = shift.running
            if context and shift.running_since < old and context not in self._renewing and not context.refused:
                self._renewing.add(context)
                self._send_renewal(context)
        for context in self._stragglers.copy().keys() - self._renewing:
            self._renewing.add(context)
            self._send_renewal(context)

    def _emit(self, context: Context, data: str) -> None:
        self._send_renewal(context, data)

    def _send_renewal(self, context: Context, emit: str | None = None) -> None:
        claim = context.claim
        renew = Renew(claim.run_id, claim.seq, claim.token, self.claimant.lease, context.progress, emit)
        if self._runtime.eager and context._connection is not None:  # SQLite cannot nest a second transaction
            self._runtime.transactor.within(context._connection, renew)
        else:
            self._committer.submit(Ticket(renew, partial(self._renewed, context), patient=True))

    def _renewed(self, context: Context, renewal: Renewal | Exception) -> None:
        self._renewing.discard(context)
        if renewal is Renewal.LOST:
            self._stragglers.pop(context, None)
            self.executor.handlers.interrupt(context)
        elif renewal is Renewal.STOPPING:
            context.canceled = True

    def drain(self, grace: float) -> bool:
        """Wait for what is running. After `grace` seconds, hand it back at no cost in attempts and return False."""
        deadline, pause = time.monotonic() + grace, threading.Event()
        while self._shifts and time.monotonic() < deadline:
            pause.wait(0.02)
        unfinished = [context for shift in self._shifts.copy() if (context := shift.running)]
        releases = [
            Finish(c.claim.run_id, c.claim.seq, c.claim.token, Outcome(Verdict.INTERRUPTED)) for c in unfinished
        ]
        self._committer.call_many([*releases])
        for context in unfinished:
            log.warning("Handed %s back unfinished.", context.node, extra={"workflow_id": context.workflow_id})
            self.executor.handlers.interrupt(context)
        return not self._shifts

    def close(self) -> None:
        self._heartbeat.stop()
        self._watchdog.stop()
        self._tidier.stop()
        self.executor.close()
