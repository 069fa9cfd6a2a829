"""The worker's side for async tasks: which tasks run on the event loop, and the care of that loop."""

from collections.abc import Callable

from orchestrator.authoring.registry import Registry
from orchestrator.model.commands import Attempt
from orchestrator.runtime.worker.admission import Admission
from orchestrator.runtime.worker.async_attempts import AsyncAttempts
from orchestrator.runtime.worker.event_loop import EventLoop
from orchestrator.runtime.worker.host import Host
from orchestrator.runtime.worker.jobs import Jobs

LOST_SECONDS = 30  # A loop is lost if it is still blocked this long after a timeout.
LOST_SECONDS_IN_CHILD = 1  # A child of a pool is cheap to replace.


class LoopTasks:
    """The names of the tasks that hold no slot.

    On SQLite and in Django, a transaction belongs to a thread. So a transactional task keeps its slot there.
    """

    def __init__(self, registry: Registry, transactions_need_a_thread: bool) -> None:
        self._registry, self._need_a_thread = registry, transactions_need_a_thread

    def __contains__(self, name: object) -> bool:
        registry = self._registry
        return name in registry.async_tasks and not (self._need_a_thread and registry.tasks[name].transactional)


class OnLoop:
    """`admission` claims async tasks, and `attempts` runs them. They need each other, so they are set afterwards."""

    admission: Admission
    attempts: AsyncAttempts

    def __init__(self, host: Host, jobs: Jobs, event_loop: EventLoop) -> None:
        self._host, self._jobs, self._event_loop = host, jobs, event_loop

    def take_place(self) -> bool:
        return bool(self.admission.room.take(1))

    def leave(self) -> None:
        self.admission.leave()

    def begin(self, attempt: Attempt, asked_at: float, on_end: Callable[[], object]) -> None:
        self.attempts.begin(attempt, asked_at, on_end)

    def look_after(self) -> None:
        self._event_loop.ping()
        self._jobs.relieve()
        if self._event_loop.is_blocked:
            self.attempts.hand_back_unbegun()
            if self.attempts.overdue_for > (LOST_SECONDS_IN_CHILD if self._host.kills_on_timeout else LOST_SECONDS):
                self._host.loop_is_lost()

    def close(self) -> None:
        self._jobs.close()
