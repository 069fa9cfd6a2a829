"""Compensation: the mirror image of what the run did.

The branch is laid out only when it is needed, so a run that succeeds pays nothing for its undos.
"""

from collections import defaultdict

from orchestrator.coordinator import nodes
from orchestrator.coordinator.batch import Batch
from orchestrator.model import values
from orchestrator.model.spec import UNDO_KEY_SUFFIX, Edge, Kind, On, Role, Spec
from orchestrator.model.state import Node, Run, State

UNDO_PREFIX = "undo:"


def is_due(step: Node) -> bool:
    """Whether the step's undo must run."""
    undo = step.spec.undo
    if undo is None:
        return False
    took_effect = step.state is State.SUCCEEDED and not step.tally.timed_out
    return took_effect or (step.tally.in_doubt and undo.in_doubt)


def compensate(batch: Batch, run: Run) -> None:
    run.tally.compensating = True
    steps = [node for node in batch.all_nodes(run) if node.spec.role in (Role.STEP, Role.ITEM)]
    items: dict[int | None, list[Node]] = defaultdict(list)
    for step in steps:
        if step.spec.role is Role.ITEM:
            items[step.spec.owner].append(step)

    # For each step, the undo nodes that must end before its own undo starts.
    before: dict[int, set[int]] = defaultdict(set)
    for step in reversed(steps):
        if step.spec.role is Role.ITEM:
            continue
        after = _mirror(batch, run, step, before.pop(step.seq, set()))
        if step.seq in items:
            after = _mirror_items(batch, run, items[step.seq], step.spec.width, after)
        after = _joined(batch, run, after)
        for source in step.spec.sources:
            before[source] |= after


def _mirror(batch: Batch, run: Run, step: Node, before: set[int]) -> set[int]:
    if step.spec.undo is None:
        return before
    spec = nodes.owned(step.spec.undo, step, Role.UNDO, UNDO_PREFIX + step.spec.name)
    if not is_due(step):
        [skipped] = nodes.add(batch, run, [spec])
        nodes.settle(batch, run, skipped, State.SKIPPED)
        return before
    undo = _place(batch, run, spec, before)
    undo.tally.key = values.idempotency_key(run, step) + UNDO_KEY_SUFFIX
    return {undo.seq}


def _mirror_items(batch: Batch, run: Run, items: list[Node], width: int | None, before: set[int]) -> set[int]:
    """Items are undone side by side, in as many chains as the map's limit allows."""
    chains = [_joined(batch, run, before)] * min(width or len(items), len(items))
    for index, item in enumerate(reversed(items)):
        chains[index % len(chains)] = _mirror(batch, run, item, chains[index % len(chains)])
    return set().union(*chains)


def _joined(batch: Batch, run: Run, undos: set[int]) -> set[int]:
    """One node that stands for several, which keeps the number of edges linear."""
    if len(undos) < 2:
        return undos
    spec = Spec(Kind.JOIN, f"{UNDO_PREFIX}join-{run.tally.size}", role=Role.UNDO)
    return {_place(batch, run, spec, undos).seq}


def _place(batch: Batch, run: Run, spec: Spec, before: set[int]) -> Node:
    spec.sources, spec.indegree = tuple(sorted(before)), len(before)
    [node] = nodes.add(batch, run, [spec])
    for source in spec.sources:
        run.nodes[source].spec.edges.append(Edge(node.seq, On.ALWAYS))
    if not before:
        batch.reached.append((run, node))
    return node
