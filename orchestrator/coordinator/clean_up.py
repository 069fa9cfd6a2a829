"""A script whose run is stopped gets a CancelledError, and may run steps before the undos begin."""

from msgspec.structs import replace

from orchestrator.coordinator import follow_ups, nodes, signals
from orchestrator.coordinator.batch import Batch
from orchestrator.model.failure import Failure, storable
from orchestrator.model.spec import FORWARD, ROOT
from orchestrator.model.state import Node, Run, State


def is_stopped(run: Run) -> bool:
    """Return whether no forward work of the run may begin."""
    return run.info.ending is not None and not (run.info.script and run.info.script.cleaning)


def begin(batch: Batch, run: Run, open_nodes: list[Node]) -> list[Node]:
    """The run has just been stopped. Return those of its open nodes that are to be withdrawn."""
    forward, script = [node for node in open_nodes if node.spec.role in FORWARD], run.info.script
    if script is None or run.info.carried or not forward or forward[0].seq != ROOT:
        return forward
    root, *steps = forward
    if root.info.failure:
        note(run, "Its clean-up did not run, because its script was blocked.")
        return forward
    for node in steps:
        if node.info.shielded and node.state is State.HELD:  # The stop has ended the pause that held it.
            follow_ups.hold(batch, run, node)
    steps = [node for node in steps if not node.info.shielded]
    for node in steps:
        node.info.unwanted = node.info.interrupted = True
        batch.change(run, node)
    script.stop_yield, script.stopped_at = script.yield_number + 1, batch.now
    script.cleaning, script.settling = True, len(steps)
    nodes.wait(batch, run, root, None)  # A decision that a worker is making now will be refused.
    signals.rouse_script(batch, run)
    return steps


def step_settled(batch: Batch, run: Run) -> None:
    """An interrupted node has settled. The clean-up begins after the last, so that it overtakes no step."""
    script = run.info.script
    assert script
    script.settling -= 1
    signals.rouse_script(batch, run)


def end(batch: Batch, run: Run, root: Node, failure: Failure | None) -> None:
    """The script has finished its clean-up, or failed in it. The run still ends as it was told to."""
    if failure:
        note(run, f"Its clean-up failed with {failure}")
    if run.info.script and run.info.script.failed and run.info.failure:
        nodes.settle(batch, run, root, State.FAILED, failure=run.info.failure)
    else:
        nodes.halt(batch, run, root)


def note(run: Run, sentence: str) -> None:
    if failure := run.info.failure:
        run.info.failure = replace(failure, message=storable(f"{failure.message.removesuffix('.')}. {sentence}"))
