"""Stands between the engine and each handler: notes the call, and makes it fail if the test has asked for that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from orchestrator.authoring.registry import Registry
from orchestrator.model.commands import Attempt
from orchestrator.model.failure import Failure
from orchestrator.model.spec import Kind
from orchestrator.runtime.worker.context import Context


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
    error: BaseException | type[BaseException]
    after_effect: bool

    def exception(self, call: Call) -> BaseException:
        if isinstance(self.error, BaseException):
            return self.error.with_traceback(None)
        return self.error(f"The test made attempt {call.attempt} of {call.name} fail.")


class Recorder:
    def __init__(self, registry: Registry, stubbed: Callable[[str], bool]) -> None:
        self._registry, self._stubbed = registry, stubbed
        self.calls: list[Call] = []
        self.injections: list[Injection] = []
        self._errors: list[BaseException] = []

    def __call__(self, context: Context, handler: Callable[[], Any]) -> Any:
        claim = context.claim
        try:
            if claim.kind is Kind.TASK:
                return self._recorded(claim, self._registry.tasks[claim.action].parameters.load(claim.args), handler)
            if self._stubbed(claim.workflow):
                parameters = self._registry.workflows[claim.workflow].parameters
                return self._recorded(claim, parameters.load(claim.args), handler)
            return handler()
        except BaseException as error:
            self._errors.append(error)
            raise

    def _recorded(self, claim: Attempt, args: dict[str, Any], handler: Callable[[], Any]) -> Any:
        call = Call(claim.action, args, claim.number, claim.workflow_id, claim.node, claim)
        self.calls.append(call)
        injection = next((one for one in reversed(self.injections) if one.applies(call)), None)
        try:
            if injection is None or injection.after_effect:
                call.result = handler()
            if injection:
                raise injection.exception(call)
        except BaseException as error:
            call.error = error
            raise
        return call.result

    def exception_of(self, failure: Failure | None) -> BaseException | None:
        """The very exception that a stored failure was made from."""
        stored = failure and failure.traceback
        return next((error for error in reversed(self._errors) if Failure.of(error).traceback == stored), None)


def first_attempts(calls: list[Call]) -> list[Call]:
    """One call for each step, in the order that the steps began."""
    firsts: dict[tuple[str, int], Call] = {}
    for call in calls:
        firsts.setdefault((call.claim.run_id, call.claim.seq), call)
    return list(firsts.values())
