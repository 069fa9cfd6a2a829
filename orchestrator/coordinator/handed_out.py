"""A task whose handler has handed its work out. Its node waits, with no worker and no lease, and keeps its slot."""

from orchestrator.coordinator import nodes
from orchestrator.coordinator.batch import Batch
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Outcome, Verdict
from orchestrator.model.failure import Failure
from orchestrator.model.spec import TaskSpec
from orchestrator.model.state import Node, Run, State


def is_out(node: Node) -> bool:
    return node.state is State.WAITING and node.info.handed_out


def went_silent(heartbeat: int) -> Failure:
    return Failure("Timeout", f"The attempt sent no heartbeat for {heartbeat / SECOND:g} s.")


def deadline(node: Node) -> int | None:
    assert isinstance(node.spec, TaskSpec)
    return None if node.spec.timeout is None else (node.info.started_at or 0) + node.spec.timeout


def wait(batch: Batch, run: Run, node: Node) -> None:
    """Wait until the attempt's timeout, or for one more heartbeat, whichever ends first."""
    assert isinstance(node.spec, TaskSpec)
    heartbeat, node.info.handed_out = node.spec.heartbeat, True
    ends = [end for end in (deadline(node), heartbeat and batch.now + heartbeat) if end is not None]
    nodes.wait(batch, run, node, min(ends, default=None))


def keep_early(batch: Batch, run: Run, node: Node, outcome: Outcome) -> None:
    """The work has ended before its handler has. What the handler has yet to commit must not be lost."""
    info = node.info
    info.early_result, info.early_failure = outcome.output, outcome.failure
    info.early_retry = outcome.verdict is Verdict.ERRED
    batch.change(run, node)


def early(node: Node) -> Outcome | None:
    info = node.info
    if info.early_failure:
        return Outcome(Verdict.ERRED if info.early_retry else Verdict.FAILED, failure=info.early_failure)
    return None if info.early_result is None else Outcome(Verdict.SUCCEEDED, info.early_result)


def forget(node: Node) -> None:
    info = node.info
    info.handed_out, info.early_result, info.early_failure, info.early_retry = False, None, None, False
