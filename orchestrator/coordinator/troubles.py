"""Notes the failures that a person should hear of: a step's last one, and each new cause of a block."""

from orchestrator.coordinator.batch import Batch
from orchestrator.model.commits import StepGaveUp
from orchestrator.model.failure import Failure
from orchestrator.model.state import FINAL, Node, Run, State


def note(batch: Batch, run: Run, node: Node, failure: Failure, before: Failure | None, raised: object = None) -> None:
    """An attempt's failure has just been recorded. `before` is what had blocked the node until then, if anything."""
    is_blocked = node.state is State.BLOCKED
    is_news = before is None or (before.type, before.message) != (failure.type, failure.message)
    if node.state in FINAL or (is_blocked and is_news):
        spec = node.spec
        batch.activity.append(
            StepGaveUp(run, spec.name, spec.action, node.info.attempt, failure.type, is_blocked, raised)
        )
