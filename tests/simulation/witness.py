"""What was seen from outside the engine, and the promises that only that can check."""

from collections import Counter

from orchestrator.model.commands import NodeId, Verdict
from orchestrator.model.events import EventType
from orchestrator.model.spec import ChildSpec, Kind, Role
from orchestrator.model.state import State, Status
from tests.faults import saga_rules
from tests.faults.checker import HandlerStart


class Witness:
    def __init__(self, counts: Counter):
        self.starts: list[HandlerStart] = []
        self.real: set[NodeId] = set()  # The nodes whose handlers got to their end.
        self.consented: set[str] = set()  # The run ids of the resets that may repeat steps that stand.
        self.started_runs: set[str] = set()
        self.acknowledged: dict[str, str] = {}  # a signal's payload, which is unique, and its workflow id
        self.refused: set[str] = set()
        self._counts = counts
        self._successes = {}
        self._wrong: list[str] = []

    def claimed(self, attempt):
        if attempt.kind is Kind.TASK and _work(attempt) in self._successes:
            self._wrong.append(f"{attempt.node} ({attempt.key}) was claimed after its success was committed")

    def ran(self, attempt, now):
        self.starts.append(HandlerStart(attempt.run_id, attempt.seq, attempt.key, now))

    def finished(self, attempt, outcome, accepted):
        self._counts["refused outcome"] += not accepted
        if accepted and attempt.kind is Kind.TASK and outcome.verdict is Verdict.SUCCEEDED:
            if _work(attempt) in self._successes:
                self._wrong.append(f"{attempt.node} ({attempt.key}) succeeded twice")
            self._successes[_work(attempt)] = attempt, outcome

    def problems(self, runs):
        yield from self._wrong
        yield from (f"The acknowledged run {run_id} is lost" for run_id in self.started_runs - runs.keys())
        for attempt, outcome in self._successes.values():
            node = runs[attempt.run_id].nodes[attempt.seq]
            if (node.state, node.output) != (State.SUCCEEDED, outcome.output):
                yield f"The accepted success of {attempt.node} ({attempt.key}) is not the stored one"
            if node.info.token != attempt.token:
                yield f"{attempt.node} ({attempt.key}) was finished by a claim that had been superseded"
        yield from self._signal_problems(runs)
        effects = saga_rules.Effects(runs, self.real)
        for run in runs.values():
            for one in run.events(EventType.BLOCKED):
                deployed = one.event.failure.type == "Unfit" and self._counts["unfit deploy"]
                if run.nodes[one.event.node].spec.role is not Role.UNDO and not deployed:
                    yield f"The run {run.row.id} was blocked, though its code never changed: {one.event.failure}"
            for one in (*run.events(EventType.ATTEMPT_FAILED), *run.events(EventType.FAILED)):
                if one.event.failure.type in ("Unfit", "Invalid"):
                    yield f"A deploy mistake failed {one.event.name} in {run.row.id}"
            for rule in saga_rules.REPEATS:
                repeats = rule(run, effects, lambda new: new.row.key in self.consented)
                yield from (f"{run.row.id}, without consent: {problem}" for problem in repeats)
            if run.row.info.reset_from:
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
                    passed_on = (signal.payload, run.row.info.next_run_id) in stored
                    if signal.payload in self.acknowledged and (passed_on or signal.consumer is None):
                        yield f"The signal {signal.payload} was left or repeated when {run.row.id} continued as new"


def _work(attempt):
    """What may succeed only once. An operator may ask for an undo again after a late success."""
    return attempt.key, attempt.run_id if attempt.workflow.startswith("undo:") else None


def rare_paths(run):
    """What the run went through that the simulation must not stop reaching."""
    script = run.row.info.script
    for node in run.nodes.values():
        info, is_undo = node.info, node.spec.role is Role.UNDO
        errors = [error.failure.type for error in info.errors]
        paths = {
            "unhandled timeout": info.timed_out and node.state is State.FAILED,
            "absorbed timeout": info.lapsed and node.state is State.SUCCEEDED,
            "convicted suspect": info.losses and info.failure and info.failure.type == "WorkerLost",
            "late loser": info.outrun,
            "Fail after an error": errors[-2:] == ["ValueError", "Fail"],
            "late success": run.events(EventType.SUCCEEDED_LATE, node),
            "straggler with a limit": node.spec.limit and any(one.spec.owner == node.seq for one in run.stragglers),
            "skipped undo": is_undo and info.key and node.state is State.SKIPPED and not info.halted,
            "step kept by a retry": info.evidence and not info.evidence.event,
            "clean-up step": script and 0 < script.stop_yield <= node.spec.yield_number,
            "step that a script canceled": info.unwanted and not info.interrupted,
            "shielded step": info.shielded and script.stop_yield,
            "concurrent script that was reset": info.heard and run.events(EventType.KEPT, node),
            "inherited step": node.spec.role is Role.INHERITED,
            "child's own undos": isinstance(node.spec, ChildSpec) and node.spec.own_undos and info.child,
            f"doubt {info.resolution}": info.resolution,
            "unfit arguments": any(one.event.failure.type == "Unfit" for one in run.events(EventType.BLOCKED, node)),
        }
        yield from (path for path, taken in paths.items() if taken)


def _reset_problems(run, runs):
    """A key stands for an effect in the world, whichever run of the workflow id uses it."""
    earlier = {
        id
        for id, other in runs.items()
        if other.row.workflow_id == run.row.workflow_id and other.row.generation < run.row.generation
    }
    undone = {
        saga_rules.key_undone_by(undo)
        for other in runs.values()
        if (other.row.info.undoes or other.row.id) in earlier
        for undo in other.nodes.values()
        if undo.spec.role is Role.UNDO and undo.info.key
        if undo.state is State.SUCCEEDED or (undo.state is State.CANCELED and undo.info.attempt)
    }
    old = runs[run.row.info.reset_from]
    for step in run.nodes.values():
        key, before = run.row.key_of(step), old.nodes.get(step.seq)
        if key in undone:
            yield f"{run.row.id} kept {step.spec.name}, though its undo had run"
        resumed = before and before.info.in_doubt and key == old.row.key_of(before)
        remembered = step.info.in_doubt or step.info.evidence
        if resumed and step.state in (State.CANCELED, State.SKIPPED) and step.info.halted and not remembered:
            yield f"{run.row.id} forgot that {step.spec.name} may have taken effect"
