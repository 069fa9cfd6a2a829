"""What the holder of a task's token says: that the work has succeeded, has failed, or goes on."""

from orchestrator.coordinator import attempts, fixing, handed_out, secrecy
from orchestrator.coordinator.batch import Batch
from orchestrator.coordinator.sagas import doubt
from orchestrator.model.commands import Outcome, Report, Reported, Verdict
from orchestrator.model.errors import NotFound
from orchestrator.model.spec import FORWARD, TaskSpec
from orchestrator.model.state import FINAL, Node, Run, State
from orchestrator.model.values import NULL


def report(batch: Batch, command: Report) -> Reported:
    found = batch.find_node((command.run_id, command.seq))
    if not (found and isinstance(found[1].spec, TaskSpec) and found[1].info.token):
        raise NotFound("No task has this token. Its run may have been deleted.")
    (run, node), outcome = found, command.outcome
    batch.actor = command.actor
    if outcome or command.progress:
        secrecy.refuse_if_sealed(run)
    if node.state in FINAL or node.info.failures != command.token:
        return _too_late(batch, run, node, command)
    if handed_out.early(node):
        return _repeat_of(node.info.early_result is not None, command)
    if outcome is None:
        node.info.progress = command.progress or node.info.progress
        batch.change(run, node)
        if handed_out.is_out(node):
            handed_out.wait(batch, run, node)
        return Reported.STALE if attempts.unwanted(batch, run, node) else Reported.ACCEPTED
    if command.unchecked:
        fixing.note_unchecked(batch, run, node)
    if handed_out.is_out(node):
        attempts.end_handed_out(batch, run, node, outcome)
    else:
        handed_out.keep_early(batch, run, node, outcome)
    return Reported.ACCEPTED


def _too_late(batch: Batch, run: Run, node: Node, command: Report) -> Reported:
    outcome, is_own = command.outcome, node.info.failures == command.token
    if is_own and node.state is State.SUCCEEDED:
        return _repeat_of(True, command)
    if outcome and outcome.verdict is Verdict.SUCCEEDED:
        if node.spec.role in FORWARD and not run.archived:
            doubt.succeeded_late(batch, run, node, outcome.output or NULL)
        return Reported.STALE
    reported = outcome and any(error.failure == outcome.failure for error in node.info.errors)
    return Reported.REPEATED if reported else Reported.STALE


def _repeat_of(succeeded: bool, command: Report) -> Reported:
    is_same = command.outcome and (command.outcome.verdict is Verdict.SUCCEEDED) == succeeded
    return Reported.REPEATED if is_same else Reported.STALE


def time_out(batch: Batch, run: Run, node: Node) -> None:
    spec = node.spec
    assert isinstance(spec, TaskSpec)
    is_silent = spec.heartbeat and node.due != handed_out.deadline(node)
    failure = handed_out.went_silent(spec.heartbeat or 0) if is_silent else attempts.timed_out(spec.timeout or 0)
    attempts.end_handed_out(batch, run, node, Outcome(Verdict.ERRED, failure=failure))
