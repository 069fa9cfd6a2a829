"""Logs what commits have to say: graphs' log steps, and steps that have failed for good or are blocked.

Log handlers are user code, so they never run on the thread that commits.
"""

import logging
from collections import deque
from contextvars import Context, copy_context
from functools import partial
from typing import NamedTuple

from orchestrator.authoring.run_context import load_context
from orchestrator.model import envelopes
from orchestrator.model.commits import Commit, LineLogged, StepGaveUp
from orchestrator.runtime.observability import sentry
from orchestrator.runtime.threads import Threads

log = logging.getLogger("orchestrator.workflow")
error_log = logging.getLogger("orchestrator.errors")

MOST_WAITING = 100_000  # If a handler hangs, the oldest lines are dropped. The runs' histories still have them.


class Raised(NamedTuple):
    """An exception, with the context variables in which an error tracker keeps its tags and breadcrumbs."""

    error: BaseException
    variables: Context

    @classmethod
    def here(cls, error: BaseException) -> "Raised":
        return cls(error, copy_context())


class WorkflowLog:
    def __init__(self, threads: Threads, is_private: bool = False) -> None:
        """Where payloads are encrypted, the log `is_private`: its records have no context and no exception."""
        self._is_private = is_private
        self._waiting: deque[partial[None]] = deque(maxlen=MOST_WAITING)
        self._loop = threads.loop("logging of workflows' lines", self.flush)

    def committed(self, commit: Commit) -> None:
        for activity in commit.activity:
            if type(activity) is LineLogged:
                run = activity.run
                self._put(
                    partial(_log_line, run.workflow_id, None if self._is_private else run.info.context, activity.text)
                )
            elif type(activity) is StepGaveUp:
                self._put(partial(_log_error, activity, self._is_private))

    def _put(self, write: partial[None]) -> None:
        self._waiting.append(write)
        self._loop.poke()

    def flush(self) -> bool:
        has_reported = False
        while self._waiting:
            write = self._waiting.popleft()
            has_reported |= write.func is _log_error
            write()
        if has_reported:
            sentry.flush()
        return False


def _known(context: str | None) -> dict[str, object]:
    return load_context(None if envelopes.has_sealed(context or "") else context)


def _log_line(workflow_id: str, context: str | None, line: str) -> None:
    log.info("%s", envelopes.masked(line), extra={"workflow_id": workflow_id, "run_context": _known(context)})


def _log_error(step: StepGaveUp, is_private: bool) -> None:
    """It reads only what never changes in a run. The message has no arguments, so trackers group by the step."""
    run = step.run
    where = {
        "workflow": run.workflow,
        "workflow_id": run.workflow_id,
        "run_id": run.id,
        "node": step.node,
        "attempt": step.attempt or None,
        "run_context": {} if is_private else _known(run.info.context),
    }
    message = f"{step.action} {'is blocked by' if step.is_blocked else 'has failed for good with'} {step.error_type}."
    error, variables = step.raised if isinstance(step.raised, Raised) else (None, copy_context())
    if error_log.isEnabledFor(logging.ERROR):
        sentry.ignore(error_log.name)
        variables.run(error_log.error, message, exc_info=None if is_private else error, extra=where)
        variables.run(sentry.report, message, error, where)
