"""The verbs for a task that has handed its work out, which go by its token."""

from typing import Any

from orchestrator.authoring.payloads.codec import to_plain
from orchestrator.client.core import EngineCore
from orchestrator.model.commands import Outcome, Report, Reported, Verdict
from orchestrator.model.errors import Conflict, Invalid, NotFound
from orchestrator.model.failure import Failure, storable
from orchestrator.model.spec import Kind
from orchestrator.model.tokens import TaskToken


class TaskTokens(EngineCore):
    """A base of `Orchestrator`. Given the caller's `connection`, each verb commits or rolls back with that."""

    def complete_task(self, token: str, result: Any = None, *, connection: object = None) -> bool:
        """Give the step its result. Returns False if it already has one.

        It raises `Conflict` if the attempt has failed or been canceled. The step's undo still gets the result.
        """
        named = TaskToken.parse(token)
        document, was_read = self.catalog.result(self._task_of(named), result)
        report = Report(*named, Outcome(Verdict.SUCCEEDED, document), unchecked=not was_read)
        return _ended(self.commit(report, connection))

    def fail_task(self, token: str, message: str, *, retry: bool = True, connection: object = None) -> bool:
        """Fail the attempt, which is retried by the task's policy. Returns False if this is a repeat.

        Without `retry` it is like `Fail`: the step fails at once, and had no effect.
        """
        if not isinstance(message, str) or not message.strip():
            raise Invalid("A failure needs a message that says what went wrong.", "message")
        failure = Failure("TaskFailed" if retry else "Fail", storable(message))
        report = Report(*TaskToken.parse(token), Outcome(Verdict.ERRED if retry else Verdict.FAILED, failure=failure))
        return _ended(self.commit(report, connection))

    def heartbeat_task(self, token: str, progress: object = None, *, connection: object = None) -> bool:
        """Say that the work goes on. Returns False if it is no longer wanted, and should stop."""
        document = None if progress is None else to_plain(progress, "progress")
        return self.commit(Report(*TaskToken.parse(token), progress=document), connection) is Reported.ACCEPTED

    def _task_of(self, token: TaskToken) -> str:
        for node in self.runtime.store.runs.nodes_between(token.run_id, token.seq, token.seq):
            if node.spec.kind is Kind.TASK:
                return node.spec.action
        raise NotFound("No task has this token. Its run may have been deleted.")


def _ended(reply: Reported) -> bool:
    if reply is Reported.STALE:
        raise Conflict("This token's attempt is over: it has timed out, been canceled, or ended in another way.")
    return reply is Reported.ACCEPTED
