"""Eager mode: the same engine with no threads or services, driven by whoever calls it."""

import threading
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from orchestrator.coordinator.batch import Batch
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Command
from orchestrator.model.errors import NotFound
from orchestrator.model.state import TIMER_WAITLIST, Run
from orchestrator.runtime.celery import notices
from orchestrator.runtime.celery.broker import TASK, to_arguments
from orchestrator.runtime.maintenance import schedules
from orchestrator.runtime.maintenance.reaper import Reaper
from orchestrator.runtime.once import once
from orchestrator.runtime.process import Runtime
from orchestrator.runtime.worker.worker import Worker
from orchestrator.store import due_work
from orchestrator.store.writes.schedules import earliest as earliest_schedule

Reply = TypeVar("Reply")

MOST_SKIPS = 10_000
STRAGGLER_SECONDS = 2


class EagerRuntime(Runtime):
    """Work runs before a call returns. Time is this process's, so freezegun moves it, and a wait skips ahead."""

    eager = True

    @once
    def worker(self) -> Worker:
        return Worker(self, "eager", None)

    @once
    def _state(self) -> tuple[deque[notices.Notice], threading.RLock, Reaper]:
        return deque(), threading.RLock(), Reaper(self)

    _draining = 0
    _modules_declared = 0
    _has_published = False

    def sends(self) -> bool:
        return True

    def send(self, wanted: notices.Wanted, now: int) -> None:
        # Eager Celery ignores a countdown, so timers wait in SQL for `settle`.
        self._state[0].extend(notices.grouped((pair for pair in wanted if pair[0].wake_at is None), now))

    def pass_on(self, notice: notices.Notice) -> None:
        pass

    def relay_messages(self) -> None:
        self._has_published = True

    def call(self, command: Command[Reply]) -> Reply:
        self.settle()
        reply = super().call(command)
        self.settle()
        return reply

    def call_many(self, commands: list[Command[Reply]]) -> list[Reply | BaseException]:
        self.settle()
        replies = super().call_many(commands)
        self.settle()
        return replies

    def settle(self, nested: bool = False) -> None:
        """Do all that is due. A loop, because a task that dispatched the next would overflow the stack."""
        queue, lock, reaper = self._state
        if (self._draining and not nested) or not lock.acquire(blocking=False):
            return
        self._draining += 1
        try:
            if self._modules_declared < len(self.registry.modules):
                self._modules_declared = len(self.registry.modules)
                schedules.declare(self)
            while queue or self._fire_earliest(reaper) or reaper.send_unsent() or schedules.tick(self) or queue:
                if queue:
                    self.app.tasks[TASK].apply(to_arguments(queue.popleft()), throw=True)
            more = self._has_published and self.relay.has_work(self.clock.now())
            while more:
                more = self.relay.publish_due()
        finally:
            self._draining -= 1
            lock.release()

    def _fire_earliest(self, reaper: Reaper) -> bool:
        due = self.next_due()
        return due is not None and due <= self.clock.now() and reaper.wake(TIMER_WAITLIST, due) > 0

    def next_due(self) -> int | None:
        with self.database.polling() as connection:
            return next((row.due for row in due_work.due(connection, TIMER_WAITLIST, 2**62, 1)), None)

    def skip_until(self, done: Callable[[], bool], timeout: float | None) -> bool:
        """Move time to each timer and schedule in turn until `done`, or until `timeout` seconds of it have passed."""
        end = None if timeout is None else self.clock.now() + int(timeout * SECOND)
        skips = 0
        while skips < MOST_SKIPS:
            self.settle(nested=True)
            if done():
                return True
            if self.worker.wait_for_stragglers(STRAGGLER_SECONDS):
                continue
            due, now = self.next_due(), self.clock.now()
            if due is None or (end is not None and due > end):
                if end is None or end <= now:  # schedules alone would keep a wait going for ever
                    return False
                due = end
            with self.database.polling() as connection:
                occurrence = earliest_schedule(connection)
            if occurrence is not None and now < occurrence < due:
                due = occurrence
            else:
                skips += 1
            self.clock.skew += max(due - now, 0)
        return False

    def monotonic(self) -> float:
        return self.clock.now() / SECOND

    @once
    def blocked(self) -> dict[str, Run]:
        return {}

    def announce(self, batch: Batch) -> None:
        for run in batch.touched.values():
            if run.blocked:
                self.blocked[run.id] = run
            else:
                self.blocked.pop(run.id, None)
        super().announce(batch)

    def blocked_in(self, run: Run) -> list[Run]:
        """The blocked runs of this run's hierarchy."""
        return [other for other in self.blocked.values() if other.root_workflow_id == run.root_workflow_id]

    def wait_closed(self, run_id: str, timeout: float | None, open_at: float = 0) -> Run | None:
        """Skipping on past a block would only hide its cause behind the run's timeout."""

        def stored() -> Run:
            with self.database.polling() as connection:
                found = due_work.runs_by_id(connection, [run_id]) or due_work.runs_by_id(connection, [run_id], True)
            if not found:
                raise NotFound(f"There is no run {run_id}.")
            return found[0]

        def done() -> bool:
            run = stored()
            return run.closed_at is not None or bool(self.blocked_in(run))

        self.skip_until(done, timeout)
        run = stored()
        return None if run.closed_at is None else run

    def close(self) -> None:
        self.worker.close()
        super().close()
