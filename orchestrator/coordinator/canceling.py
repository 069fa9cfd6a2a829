"""Cancels single steps of a run that goes on."""

from collections.abc import Iterable

from orchestrator.coordinator import maps, runs
from orchestrator.coordinator.batch import Batch
from orchestrator.model.spec import Kind
from orchestrator.model.state import FINAL, Node, Run


def cancel_steps(batch: Batch, run: Run, steps: Iterable[Node]) -> None:
    """A step that has not begun never does. A running attempt is told to stop, and a child is canceled."""
    children = set()
    for node in steps:
        node.info.unwanted = True
        batch.change(run, node)
        if node.state not in FINAL:
            runs.withdraw(batch, run, node)
            if node.spec.kind is Kind.MAP:
                maps.abandon_items(batch, run, node)
            elif node.info.child:
                children.add(node.seq)
    if children:
        runs.cancel_children(batch, run, children)
