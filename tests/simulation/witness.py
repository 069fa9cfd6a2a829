"""What was seen from outside the engine, and the promises that only that can check."""

from collections import Counter

from orchestrator.model.commands import Verdict
from orchestrator.model.events import EventType
from orchestrator.model.spec import Kind, Role
from orchestrator.model.state import State, Status
from orchestrator.model.values import idempotency_key
from tests.faults.checker import HandlerStart


class Witness:
    def __init__(self, counts: Counter):
        self.starts: list[HandlerStart] = []
        self.started_runs: set[str] = set()
        self.acknowledged: dict[str, str] = {}  # a signal's payload, which is unique, and its workflow id
        self.refused: set[str] = set()
        self._counts = counts
        self._successes = {}
        self._wrong: list[str] = []

    def claimed(self, attempt):
        if attempt.kind is Kind.TASK and attempt.key in self._successes:
            self._wrong.append(f"{attempt.node} ({attempt.key}) was claimed after its success was committed")

    def ran(self, attempt, now):
        self.starts.append(HandlerStart(attempt.run_id, attempt.seq, attempt.key, now))

    def finished(self, attempt, outcome, accepted):
        self._counts["refused outcome"] += not accepted
        if accepted and attempt.kind is Kind.TASK and outcome.verdict is Verdict.SUCCEEDED:
            if attempt.key in self._successes:
                self._wrong.append(f"{attempt.node} ({attempt.key}) succeeded twice")
            self._successes[attempt.key] = attempt, outcome

    def problems(self, runs):
        yield from self._wrong
        yield from (f"The acknowledged run {run_id} is lost" for run_id in self.started_runs - runs.keys())
        for attempt, outcome in self._successes.values():
            node = runs[attempt.run_id].nodes[attempt.seq]
            if (node.state, node.output) != (State.SUCCEEDED, outcome.output):
                yield f"The accepted success of {attempt.node} ({attempt.key}) is not the stored one"
            if node.tally.token != attempt.token:
                yield f"{attempt.node} ({attempt.key}) was finished by a claim that had been superseded"
        yield from self._signal_problems(runs)
        for run in runs.values():
            for one in run.events(EventType.BLOCKED):
                if run.nodes[one.event.node].spec.role is not Role.UNDO:
                    yield f"The script {run.row.id} was blocked, though its code never changed: {one.event.failure}"
            if run.row.tally.reset_from:
                yield from _reset_problems(run, runs)

    def _signal_problems(self, runs):
        stored = Counter((signal.payload, signal.run_id) for run in runs.values() for signal in run.signals)
        receivers = {(payload, runs[run_id].row.workflow_id) for payload, run_id in stored}
        for payload, workflow_id in self.acknowledged.items() - receivers:
            yield f"The acknowledged signal {payload} to {workflow_id} is lost"
        for (payload, run_id), count in stored.items():
            if payload in self.refused or (count > 1 and payload in self.acknowledged):
                yield f"The signal {payload} is stored {count} times in {run_id}, which is too often"
        for run in runs.values():
            if run.row.status is Status.CONTINUED_AS_NEW:
                for signal in run.signals:
                    passed_on = (signal.payload, run.row.tally.next_run_id) in stored
                    if signal.payload in self.acknowledged and passed_on == (signal.consumer is not None):
                        yield f"The signal {signal.payload} was lost or repeated when {run.row.id} continued as new"


def _reset_problems(run, runs):
    """A key stands for an effect in the world, whichever run of the workflow id uses it."""
    undone = {
        idempotency_key(earlier.row, earlier.nodes[undo.spec.owner])
        for earlier in runs.values()
        if earlier.row.workflow_id == run.row.workflow_id and earlier.row.generation < run.row.generation
        for undo in earlier.nodes.values()
        if undo.spec.role is Role.UNDO and undo.spec.owner is not None and undo.state is State.SUCCEEDED
    }
    old = runs[run.row.tally.reset_from]
    for step in run.nodes.values():
        key, before = idempotency_key(run.row, step), old.nodes.get(step.seq)
        if key in undone:
            yield f"{run.row.id} kept {step.spec.name}, though its undo had run"
        resumed = before and before.tally.in_doubt and key == idempotency_key(old.row, before)
        if resumed and step.state in (State.CANCELED, State.SKIPPED) and step.tally.halted and not step.tally.in_doubt:
            yield f"{run.row.id} forgot that {step.spec.name} may have taken effect"
