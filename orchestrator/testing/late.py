"""Makes chosen attempts time out, and then succeed all the same."""

from collections.abc import Callable
from concurrent.futures import Future

from orchestrator.model.commands import Attempt, Outcome, Verdict
from orchestrator.model.failure import Failure
from orchestrator.runtime.worker.context import Context
from orchestrator.runtime.worker.executor import Executor


class DelayingExecutor(Executor):
    is_late: Callable[[Attempt], bool] | None = None

    def _task(self, context: Context) -> Outcome:
        outcome, claim = super()._task(context), context.claim
        if not (self.is_late and self.is_late(claim)) or outcome.verdict is not Verdict.SUCCEEDED:
            return outcome
        late = self.handlers.stragglers[context] = Future()
        late.set_result(outcome)
        message = f"The test made attempt {claim.number} of {claim.action} time out."
        return Outcome(Verdict.ERRED, failure=Failure("Timeout", message))
