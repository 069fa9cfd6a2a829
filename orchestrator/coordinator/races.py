"""What becomes of the losers once a race has been won."""

from collections.abc import Iterator

from orchestrator.coordinator import canceling, maps, nodes
from orchestrator.coordinator.batch import Batch
from orchestrator.model.spec import PASSING, WAITS, JoinSpec, Kind, MapSpec
from orchestrator.model.state import FINAL, Node, Run, State

_IDLE = WAITS | {Kind.CONDITION}


def cancel_losers(batch: Batch, run: Run, join: Node) -> None:
    """Every race cancels the waits that lead only to it. One that was asked to cancels all such work."""
    if isinstance(join.spec, JoinSpec) and join.spec.cancels:
        losers = sorted(_losers(batch, run, join, with_work=True), key=lambda node: node.seq)
        for loser in losers:
            loser.info.lost_to = join.seq
        canceling.cancel_steps(batch, run, losers)
        return
    for loser in list(_losers(batch, run, join, with_work=False)):
        if loser.spec.kind in _IDLE:
            nodes.settle(batch, run, loser, State.CANCELED)
        elif isinstance(loser.spec, MapSpec):
            items = maps.items_of(batch, run, loser)
            waits = [item for item in items if item.spec.kind in WAITS and item.state not in FINAL]
            for node in [loser, *waits] if _only_waits(batch, run, loser) else waits:
                node.info.lost_to = join.seq
                nodes.settle(batch, run, node, State.CANCELED)


def _losers(batch: Batch, run: Run, join: Node, with_work: bool) -> Iterator[Node]:
    """Yield the open nodes that feed only this join, or only each other on the way to it."""
    fed, seen, feeders = {join.seq}, set(), batch.lookup(run)(join.spec.sources)
    while feeders:
        feeder = feeders.pop()
        spec = feeder.spec
        if feeder.state in FINAL or feeder.seq == run.info.result or feeder.seq in seen or not spec.edges:
            continue
        if all(edge.target in fed for edge in spec.edges):
            seen.add(feeder.seq)
            if with_work or spec.kind in _IDLE | PASSING or _only_waits(batch, run, feeder):
                fed.add(feeder.seq)
                if feeder.state is State.PENDING:
                    feeders += batch.lookup(run)(spec.sources)
            yield feeder


def _only_waits(batch: Batch, run: Run, node: Node) -> bool:
    """Return whether the node is a map that has no work among its items."""
    if not isinstance(node.spec, MapSpec):
        return False
    items = [node.spec.item] if node.spec.item else [item.spec for item in maps.items_of(batch, run, node)]
    return bool(items) and all(item.kind in WAITS for item in items)
