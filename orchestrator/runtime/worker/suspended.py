"""A script that waits in a worker's memory for its next decision."""

from orchestrator.authoring.scripts.replay import Replay
from orchestrator.model.commands import Attempt
from orchestrator.runtime.worker.host import Host
from orchestrator.runtime.worker.isolation import fresh_context
from orchestrator.runtime.worker.script_run import ScriptRun, deciding_run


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

    def drop(self) -> None:
        """Unwind the script and let go of its objects. That runs its `finally` blocks and finalizers on this thread."""
        replay = vars(self).pop("replay", None)
        self.closures, variables = {}, vars(self).pop("variables", None)
        try:
            if replay:
                variables.run(replay.drop)
        except BaseException as error:
            if self._host.lets_through(error):
                raise
