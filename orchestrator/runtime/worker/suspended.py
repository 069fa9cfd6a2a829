"""A script that waits in a worker's memory for its next decision."""

import threading
from collections.abc import Callable
from typing import Any

from orchestrator.authoring.scripts.replay import Replay
from orchestrator.authoring.scripts.yields import Closure
from orchestrator.model.commands import Attempt
from orchestrator.runtime.worker.host import Host
from orchestrator.runtime.worker.isolation import fresh_context
from orchestrator.runtime.worker.script_run import ScriptRun, deciding_run

Lent = tuple[Closure[Any], Callable[[], None]]
"""A side effect, and what to call once it has ended."""


class Suspended:
    """A script between two decisions. It has one `contextvars` context for its whole life, as it would in a replay."""

    def __init__(self, attempt: Attempt, replay: Replay, host: Host) -> None:
        self.run_id, self.replay, self._host = attempt.run_id, replay, host
        self.closures = replay.closures
        self.variables = fresh_context()
        self.run = ScriptRun(attempt.workflow, attempt.workflow_id, attempt.parent_workflow_id, attempt.context)
        self.variables.run(deciding_run.set, self.run)
        self.kept_at = 0.0
        self.committed = 0
        """The script's nodes below this number are known to be stored."""
        self._lock, self._lent, self._is_dropped = threading.Lock(), 0, False

    def lend(self, seq: int) -> Lent | None:
        """A side effect uses the script's objects, so the script is not unwound until it has been given back."""
        with self._lock:
            closure = None if self._is_dropped else self.closures.get(seq)
            if closure is None:
                return None
            self._lent += 1
        return closure, self._give_back

    def _give_back(self) -> None:
        with self._lock:
            self._lent -= 1
        if self._is_dropped:
            self.drop()

    def drop(self) -> None:
        """Unwind the script and let go of its objects. That runs its `finally` blocks and finalizers on this thread."""
        with self._lock:
            self._is_dropped = True
            if self._lent:
                return
            replay = vars(self).pop("replay", None)
            self.closures, variables = {}, vars(self).pop("variables", None)
        try:
            if replay:
                variables.run(replay.drop)
        except BaseException as error:
            if self._host.lets_through(error):
                raise
