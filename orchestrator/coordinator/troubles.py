"""Notes the failures that a person should hear of: a step's last one, and each new cause of a block."""

from orchestrator.coordinator.batch import Batch
from orchestrator.model.commits import StepGaveUp
from orchestrator.model.failure import Failure
from orchestrator.model.spec import Kind
from orchestrator.model.state import Node, Run


def note(batch: Batch, run: Run, node: Node, failure: Failure, is_blocked: bool = False) -> None:
    """A wait that times out is no error, and a failure that is only passed upwards has been noted where it began."""
    spec, reported = node.spec, batch.reported
    raised = reported.raised if reported and reported.failure is failure else None
    is_passed_on = failure is node.info.failure or failure.type == "ChildFailed" or spec.kind is Kind.START
    if is_blocked or raised or not (is_passed_on or spec.kind is Kind.GATE):
        action = spec.action or spec.name
        batch.activity.append(StepGaveUp(run, spec.name, action, node.info.attempt, failure.type, is_blocked, raised))
