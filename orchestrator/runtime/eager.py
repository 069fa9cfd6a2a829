"""Eager mode: the same engine with no threads or services, driven by whoever calls it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from orchestrator.authoring.registry import Registry
from orchestrator.bridge import blocking
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Command
from orchestrator.model.commits import Commit
from orchestrator.model.errors import NotFound
from orchestrator.model.state import Run
from orchestrator.runtime.celery.task import TASK, to_arguments
from orchestrator.runtime.chain import Interceptor
from orchestrator.runtime.driver import Driver
from orchestrator.runtime.modes import EagerMode
from orchestrator.runtime.once import once
from orchestrator.runtime.process import Runtime
from orchestrator.runtime.worker.host import EagerHost
from orchestrator.runtime.worker.worker import Worker
from orchestrator.settings import Settings

if TYPE_CHECKING:
    from celery import Celery

Reply = TypeVar("Reply")

STRAGGLER_SECONDS = 2


class EagerRuntime(Runtime):
    """Work runs before a call returns. Time is this process's, so freezegun moves it, and a wait skips ahead."""

    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        app: Callable[[], "Celery"],
        joined: bool,
        middleware: Sequence[Interceptor] = (),
    ) -> None:
        mode = EagerMode()
        super().__init__(settings, registry, app, joined, mode, middleware)
        self._modules_declared = 0
        self._has_published = False
        self.listeners.insert(0, self._note_blocked)
        # A log step's line comes before whatever the next task logs, as a test would expect.
        self.listeners.append(self._log_lines)
        self.driver = Driver(
            self.store,
            self.clock,
            self.reaper,
            mode.messages.waiting,
            deliver=lambda notice: self.app.tasks[TASK].apply(to_arguments(notice), throw=True),
            chores=[lambda: self.worker.on_loop.attempts.settle(), self._run_schedules, self._publish_outbox],
            wait_for_handlers=lambda: self.worker.stragglers.wait(STRAGGLER_SECONDS),
        )

    def _log_lines(self, commit: Commit) -> None:
        self.workflow_log.flush()

    @once
    def worker(self) -> Worker:
        return self.new_worker("eager", None, EagerHost())

    def _run_schedules(self) -> bool:
        if self._modules_declared < len(self.registry.modules):
            self._modules_declared = len(self.registry.modules)
            self.scheduler.declare()
        return self.scheduler.tick()

    def relay_messages(self) -> None:
        self._has_published = True

    def _publish_outbox(self) -> bool:
        return self._has_published and self.relay.has_work(self.clock.now()) and self.relay.publish_due()

    @blocking
    def call(self, command: Command[Reply]) -> Reply:
        self.settle()
        reply = super().call(command)
        self.settle()
        return reply

    @blocking
    def call_many(self, commands: list[Command[Reply]]) -> list[Reply | BaseException]:
        self.settle()
        replies = super().call_many(commands)
        self.settle()
        return replies

    @blocking
    def settle(self, nested: bool = False) -> None:
        self.driver.settle(nested)

    def next_due(self) -> int | None:
        return self.driver.next_due()

    def skip_until(self, done: Callable[[], bool], timeout: float | None) -> bool:
        return self.driver.skip_until(done, timeout)

    def monotonic(self) -> float:
        return self.clock.now() / SECOND

    @once
    def blocked(self) -> dict[str, Run]:
        return {}

    def _note_blocked(self, commit: Commit) -> None:
        for changes in commit.changes.values():
            run = changes.run
            if run.blocked:
                self.blocked[run.id] = run
            else:
                self.blocked.pop(run.id, None)

    def blocked_in(self, run: Run) -> list[Run]:
        """Return the blocked runs of this run's hierarchy."""
        return [other for other in self.blocked.values() if other.root_workflow_id == run.root_workflow_id]

    @blocking
    def wait_closed(self, run_id: str, timeout: float | None, open_at: float = 0) -> Run | None:
        """Skipping on past a block would only hide its cause behind the run's timeout."""

        def stored() -> Run:
            found = self.store.runs.by_id([run_id]) or self.store.runs.by_id([run_id], only_closed=True)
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
