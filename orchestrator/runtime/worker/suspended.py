"""A script that waits in a worker's memory for its next decision."""

from orchestrator.authoring.scripts.replay import Replay
from orchestrator.runtime.worker.host import Host
from orchestrator.runtime.worker.isolation import fresh_context


class Suspended:
    """A script between two decisions. It has one `contextvars` context for its whole life, as it would in a replay."""

    def __init__(self, run_id: str, replay: Replay, host: Host) -> None:
        self.run_id, self.replay, self._host = run_id, replay, host
        self.closures = replay.closures
        self.variables = fresh_context()
        self.kept_at = 0.0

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
