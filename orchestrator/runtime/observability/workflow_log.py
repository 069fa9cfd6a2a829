"""Logs the lines of graphs' log steps. Log handlers are user code, so they never run on the thread that commits."""

import logging
from collections import deque

from orchestrator.authoring.run_context import load_context
from orchestrator.model import envelopes
from orchestrator.model.commits import Commit, LineLogged
from orchestrator.runtime.threads import Threads

log = logging.getLogger("orchestrator.workflow")

MOST_WAITING = 100_000  # If a handler hangs, the oldest lines are dropped. The runs' histories still have them.


class WorkflowLog:
    def __init__(self, threads: Threads) -> None:
        self._waiting: deque[tuple[str, str | None, str]] = deque(maxlen=MOST_WAITING)
        self._loop = threads.loop("logging of workflows' lines", self.flush)

    def committed(self, commit: Commit) -> None:
        for activity in commit.activity:
            if type(activity) is LineLogged:
                self._waiting.append((activity.run.workflow_id, activity.run.info.context, activity.text))
                self._loop.poke()

    def flush(self) -> bool:
        while self._waiting:
            workflow_id, context, line = self._waiting.popleft()
            known = load_context(None if envelopes.has_sealed(context or "") else context)
            log.info("%s", envelopes.masked(line), extra={"workflow_id": workflow_id, "run_context": known})
        return False
