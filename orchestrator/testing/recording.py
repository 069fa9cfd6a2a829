"""Notes each call of a handler, and makes it fail or time out if the test has asked for that."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from orchestrator.authoring.registry import Registry
from orchestrator.model.commands import Attempt
from orchestrator.model.failure import Failure
from orchestrator.model.spec import Kind
from orchestrator.runtime.chain import Interceptor, RunningAttempt


class InjectedFailure(Exception):
    """What a task raises when a test makes it fail without naming an error. It is retried like any other."""


@dataclass
class Call:
    """One attempt of a task, or one run of a stubbed workflow."""

    name: str
    args: dict[str, Any]
    attempt: int
    workflow_id: str
    node: str
    claim: Attempt = field(repr=False, compare=False)
    result: Any = None
    error: BaseException | None = None


@dataclass(frozen=True)
class Injection:
    applies: Callable[[Call], bool]
    error: BaseException | type[BaseException] | None
    """With no error, the attempt times out, and its handler succeeds all the same."""
    after_effect: bool

    def strike(self, call: Call, context: RunningAttempt) -> None:
        made = f"The test made attempt {call.attempt} of {call.name}"
        if self.error is None:
            context.time_out(Failure("Timeout", f"{made} time out."))
        elif isinstance(self.error, BaseException):
            raise self.error.with_traceback(None)
        else:
            raise self.error(f"{made} fail.")


class Recorder(Interceptor):
    def __init__(self, registry: Registry, stubbed: Callable[[str], bool]) -> None:
        self._registry, self._stubbed = registry, stubbed
        self.calls: list[Call] = []
        self.injections: list[Injection] = []
        self._errors: list[BaseException] = []

    def attempt(self, context: RunningAttempt) -> Generator[RunningAttempt, Any, Any]:
        call = self._record(context.claim)
        injection = next((one for one in reversed(self.injections) if call and one.applies(call)), None)
        try:
            result = (yield context) if injection is None or injection.after_effect else None
            if call:
                call.result = result
                if injection:
                    injection.strike(call, context)
        except BaseException as error:
            self._errors.append(error)
            if call:
                call.error = error
            raise
        return result

    def _record(self, claim: Attempt) -> Call | None:
        """A side effect is not recorded, unless it stands for a stubbed workflow."""
        if claim.kind is Kind.TASK:
            parameters = self._registry.tasks[claim.action].parameters
        elif self._stubbed(claim.workflow):
            parameters = self._registry.workflows[claim.workflow].parameters
        else:
            return None
        call = Call(claim.action, parameters.load(claim.args), claim.number, claim.workflow_id, claim.node, claim)
        self.calls.append(call)
        return call

    def exception_of(self, failure: Failure | None) -> BaseException | None:
        """Return the very exception that a stored failure was made from."""
        stored = failure and failure.traceback
        return next((error for error in reversed(self._errors) if Failure.of(error).traceback == stored), None)


def first_attempts(calls: list[Call]) -> list[Call]:
    """Return one call for each step, in the order that the steps began."""
    firsts: dict[tuple[str, int], Call] = {}
    for call in calls:
        firsts.setdefault((call.claim.run_id, call.claim.seq), call)
    return list(firsts.values())
