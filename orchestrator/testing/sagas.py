"""Runs a saga once for each way in which each of its steps can fail."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from orchestrator.authoring.steps import Step
from orchestrator.client.handle import RunHandle
from orchestrator.model.errors import Fail, Invalid
from orchestrator.model.spec import FORWARD, Spec
from orchestrator.model.state import Status
from orchestrator.store import loading
from orchestrator.testing.recording import Call, InjectedFailure, Injection, Recorder, first_attempts

if TYPE_CHECKING:
    from orchestrator.testing.sandbox import Sandbox


class Fault(StrEnum):
    REFUSED = "is refused"  # `Fail`: the engine knows that there was no effect
    BEFORE_EFFECT = "fails before its effect"  # on every attempt, so the step is in doubt
    AFTER_EFFECT = "fails after its effect"  # likewise


@dataclass(frozen=True)
class Trial:
    """One run of the scenario. In the first, nothing is made to fail, and `task` and `fault` are None."""

    task: str | None
    occurrence: int  # among the steps of that task, from 1
    fault: Fault | None
    status: Status
    steps: list[str]
    run: RunHandle[Any]

    def __str__(self) -> str:
        which = f" (use {self.occurrence})" if self.occurrence > 1 else ""
        cause = f"{self.task}{which} {self.fault}" if self.fault else "nothing fails"
        return f"When {cause}, the run is {self.status} after: {', '.join(self.steps) or 'no steps'}."


class _Target:
    """Picks one step of a task out: the same one in every run, if the scenario is repeatable."""

    def __init__(self, task: str, occurrence: int, endless: bool) -> None:
        self.task, self.occurrence, self._endless = task, occurrence, endless
        self._seen: dict[tuple[str, int], int] = {}

    @property
    def was_reached(self) -> bool:
        return len(self._seen) >= self.occurrence

    def __call__(self, call: Call) -> bool:
        if call.name != self.task:
            return False
        number = self._seen.setdefault((call.claim.run_id, call.claim.seq), len(self._seen) + 1)
        # A step that never gives up is never in doubt, so it fails once and must then get through.
        return number == self.occurrence and (call.attempt == 1 or not self._endless)


def check(
    sandbox: "Sandbox",
    recorder: Recorder,
    scenario: Callable[[], Step[Any] | RunHandle[Any]],
    invariant: Callable[[Trial], object],
) -> list[Trial]:
    __tracebackhide__ = True
    if not callable(scenario):
        raise Invalid("check_saga() needs a function that makes the call, as in lambda: transfer(10).", "scenario")

    def play(target: _Target | None = None, fault: Fault | None = None) -> Trial:
        __tracebackhide__ = True
        before, made = len(recorder.calls), scenario()
        run = made if isinstance(made, RunHandle) else sandbox.start(made)
        if target is None:
            run.result()
        row = run.wait()
        steps = [call.name for call in first_attempts(recorder.calls[before:])]
        task, occurrence = (target.task, target.occurrence) if target else (None, 0)
        trial = Trial(task, occurrence, fault, row.status, steps, run)
        try:
            if target and not target.was_reached:
                raise AssertionError(f"This run never reached {target.task}. Make the scenario start afresh each time.")
            for blocked in sandbox.runtime.blocked_in(row):
                raise AssertionError(f"Workflow {blocked.workflow_id!r} is blocked: {blocked.blocked}")
            if invariant(trial) is False:
                raise AssertionError("The invariant does not hold.")
        except BaseException as error:
            error.add_note(str(trial))
            raise
        if run.status is Status.RUNNING:  # it waits for a signal, and the next run needs its id
            run.terminate("The trial is over.")
        return trial

    first = len(recorder.calls)
    trials = [play()]
    for task, occurrence, spec in list(_forward_steps(sandbox, recorder.calls[first:])):
        for fault in Fault:
            target = _Target(task, occurrence, endless=not spec.retry.attempts)
            error = Fail if fault is Fault.REFUSED else InjectedFailure
            injection = Injection(target, error, after_effect=fault is Fault.AFTER_EFFECT)
            recorder.injections.append(injection)
            try:
                trials.append(play(target, fault))
            finally:
                recorder.injections = [other for other in recorder.injections if other is not injection]
    return trials


def _forward_steps(sandbox: "Sandbox", calls: list[Call]) -> Iterator[tuple[str, int, Spec]]:
    counts: Counter[str] = Counter()
    for call in first_attempts(calls):
        counts[call.name] += 1
        with sandbox.runtime.database.read() as connection:
            [node] = loading.nodes_between(connection, call.claim.run_id, call.claim.seq, call.claim.seq)
        if node.spec.role in FORWARD:
            yield call.name, counts[call.name], node.spec
