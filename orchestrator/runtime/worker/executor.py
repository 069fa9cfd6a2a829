"""Carries one attempt out: a task, a graph's building, or a script's turn."""

from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from orchestrator.authoring.definitions import Graph, Task
from orchestrator.authoring.payloads import fixing
from orchestrator.authoring.scripts.replay import Replay
from orchestrator.model.commands import Attempt, Finish, Fixes, Outcome, Verdict
from orchestrator.model.errors import Fail, Invalid, Unavailable
from orchestrator.model.failure import Failure, storable
from orchestrator.model.spec import FIXER, Kind
from orchestrator.runtime.celery.adopted import AdoptedCall
from orchestrator.runtime.worker import fixer
from orchestrator.runtime.worker.context import Context
from orchestrator.runtime.worker.handlers import Handlers
from orchestrator.runtime.worker.scripts import Scripts
from orchestrator.store.connections.pools import kept_open

if TYPE_CHECKING:
    from orchestrator.runtime.process import Runtime


class Executed(NamedTuple):
    outcome: Outcome
    replay: Replay | None = None  # the script that made the outcome's decision
    late: Future[Outcome] | None = None  # What the handler will come to, if it has outlasted its timeout.


class _RollBack(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


COMMITTED = Outcome(Verdict.RELEASED)
"""Stands for the outcome of a transactional task, which has committed or been refused by itself."""


class Executor:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime, self._registry = runtime, runtime.registry
        self.handlers = Handlers()
        self.scripts = Scripts(runtime.database, runtime.clock, runtime.registry)

    def execute(self, context: Context) -> Executed:
        attempt = context.claim
        if attempt.seq == FIXER:
            return Executed(fixer.results(self._registry.workflows[attempt.workflow], attempt))
        if attempt.kind is Kind.START:
            return self._start(attempt)
        outcome = self._task(context) if attempt.kind is Kind.TASK else self._closure(context)
        if late := self.handlers.stragglers.pop(context, None):
            return Executed(outcome, late=late)
        if attempt.script:
            return Executed(*self.scripts.decide_ahead(attempt, attempt.script, outcome))
        return Executed(outcome)

    def _start(self, attempt: Attempt) -> Executed:
        workflow, view = self._registry.workflows[attempt.workflow], attempt.script
        assert view
        if isinstance(workflow, Graph) and view.info.yield_number:
            failure = Failure("Mismatch", f"This run began as a script, but {workflow.name} is now a graph.")
            return Executed(Outcome(Verdict.BLOCKED, failure=failure))
        try:
            if isinstance(workflow, Graph):
                fixed = fixing.arguments(workflow.parameters, attempt.args)
                plan, declared = workflow.build(fixed or attempt.args, positional=attempt.positional)
                self._registry.add(declared)
                return Executed(Outcome(Verdict.SUCCEEDED, plan=plan, fixes=Fixes(fixed)))
            if not view.info.yield_number:
                workflow.parameters.load(attempt.args)
        except Exception as error:
            # No deploy can mend a bad input. An input that the code once accepted waits for code that accepts it.
            refused = attempt.unchecked or isinstance(error.__cause__, Fail)
            return Executed(Outcome(Verdict.FAILED if refused else Verdict.BLOCKED, failure=Failure.of(error)))
        return Executed(*self.scripts.decide(workflow, attempt, view))

    def _closure(self, context: Context) -> Outcome:
        attempt = context.claim
        assert attempt.script
        closure = self.scripts.closure(self._registry.workflows[attempt.workflow], attempt, attempt.script)
        if isinstance(closure, Outcome):
            return closure
        return self.handlers.within_timeout(context, partial(self.handlers.outcome, context, closure.fn, closure.codec))

    def _task(self, context: Context) -> Outcome:
        task = self._registry.tasks[context.claim.action]
        try:
            values = fixer.task_arguments(self._runtime.committer, task, context.claim)
        except Unavailable:
            values = None
        except Exception as error:
            failure = Failure("Unfit", storable(str(error))) if isinstance(error, Invalid) else Failure.of(error)
            return Outcome(Verdict.BLOCKED, failure=failure)
        if values is None:
            return Outcome(Verdict.RELEASED)
        run = self._in_transaction if task.transactional else self._call
        if context.claim.timeout is None:
            return run(context, task, values)
        return self.handlers.within_timeout(context, partial(run, context, task, values))

    def _call(self, context: Context, task: Task[..., Any], values: dict[str, Any]) -> Outcome:
        adopted = AdoptedCall(task.code(), context.claim) if task.adopted else None
        call = partial(task.parameters.call, adopted or task.code(), values, positional=context.claim.positional)
        outcome = self.handlers.outcome(context, call, task.result)
        if outcome.verdict is not Verdict.ERRED or outcome.failure is None:
            return outcome
        if task.parameters.lacked_an_argument(outcome.failure):
            return Outcome(Verdict.BLOCKED, failure=Failure("Unfit", outcome.failure.message))
        return replace(outcome, retry_in=adopted.retry_in) if adopted else outcome

    def _in_transaction(self, context: Context, task: Task[..., Any], values: dict[str, Any]) -> Outcome:
        """The handler's writes commit only together with an accepted outcome, so they happen exactly once."""
        runtime, attempt = self._runtime, context.claim
        try:
            with runtime.database.write() as connection, kept_open(connection):
                context._connection = connection
                outcome = self._call(context, task, values)
                if outcome.verdict is not Verdict.SUCCEEDED:
                    raise _RollBack(outcome)
                if context.refused:  # Its writes are rolled back, so this is no late success.
                    raise _RollBack(COMMITTED)
                finish = Finish(attempt.run_id, attempt.seq, attempt.token, outcome)
                done = runtime.transactor.within(connection, finish, runtime.sends())
                if not done.replies[0].accepted:
                    raise _RollBack(COMMITTED)
        except _RollBack as rolled_back:
            return rolled_back.outcome
        except Unavailable:
            return Outcome(Verdict.RELEASED)  # if it did commit, the token no longer matches
        except Exception as error:  # such as a deferred constraint
            return Outcome(Verdict.ERRED, failure=Failure.of(error))
        finally:
            context._connection = None
        runtime.announce(done.batch)
        return COMMITTED

    def close(self) -> None:
        self.handlers.close()
        self.scripts.close()
