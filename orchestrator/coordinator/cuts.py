"""Decides which of a run's nodes a reset keeps, and which start afresh."""

from collections import defaultdict
from dataclasses import dataclass, field

from orchestrator.coordinator import edges
from orchestrator.coordinator.batch import Batch
from orchestrator.model.errors import Conflict, Invalid
from orchestrator.model.spec import DEADLINE, FORWARD, PASSING, ROOT, WAITS, Join, Kind, Role
from orchestrator.model.state import FINAL, Node, Run, State, Status


@dataclass(frozen=True)
class Choice:
    nodes: list[Node]
    redeliver: bool = True
    mend: bool = False  # a retry or skip of these very nodes: the waits in front of them are not repeated
    rejoined: set[int] = field(default_factory=set)  # chosen nodes whose child goes on instead of starting again


@dataclass(frozen=True)
class Cut:
    """How a reset divides a run's forward nodes."""

    nodes: dict[int, Node]
    afresh: set[int]
    reopened: set[int]  # maps that keep some of their items, and nodes that keep their child
    dropped: set[int]  # afresh, and made again only if the new run gets that far
    undone: set[int]
    turn: int  # a script goes on from this yield
    mends: bool


def cut(batch: Batch, old: Run, choice: Choice) -> Cut:
    everything = batch.all_nodes(old)
    forward: dict[int, Node] = {}
    for node in everything:  # an undo's or hook's own effects stay behind with it
        if (
            node.seq != DEADLINE
            and node.spec.role in FORWARD
            and (node.spec.owner is None or node.spec.owner in forward)
        ):
            forward[node.seq] = node
    for node in choice.nodes:
        if node.seq not in forward:
            raise Invalid(f"{node.spec.name!r} is not a step. Reset at the step that it belongs to.", "node")
    undone = {n.spec.owner for n in everything if n.spec.owner is not None and _undid(old, n)}
    if choice.mend:  # without the start node: a script that failed by its own code decides again
        firsts = {node.seq for node in choice.nodes} - {ROOT}
    else:
        firsts = {_step_of(forward, node.seq) for node in choice.nodes}
        firsts |= _waits_in_front(forward, firsts)
    afresh, reopened = _following(forward, firsts | undone)
    rejoined = (
        choice.rejoined - _following(forward, (firsts - choice.rejoined) | undone)[0] if choice.rejoined else set()
    )
    if losers := _losers(forward, afresh):
        afresh, reopened = _following(forward, afresh | losers)

    last_turn = max(node.spec.turn for node in forward.values())
    turn = min((forward[seq].spec.turn for seq in afresh), default=last_turn)
    if old.tally.script and turn and not choice.mend:
        beside = [n for n in forward.values() if n.spec.turn == turn and n.spec.kind not in PASSING]
        if all(node.seq in afresh for node in beside):
            turn -= 1  # nothing of this yield is kept, so the script is free to yield something else
    dropped = {seq for seq, node in forward.items() if node.spec.turn > turn}
    rejoined -= dropped
    afresh, reopened = (afresh | dropped) - rejoined, reopened | rejoined
    for seq, node in forward.items():
        owner = node.spec.owner
        if owner in afresh and owner is not None and (node.spec.role is Role.EFFECT or forward[owner].spec.item):
            dropped.add(seq)
    return Cut(forward, afresh, reopened - afresh, dropped, undone, turn, choice.mend)


def _step_of(forward: dict[int, Node], seq: int) -> int:
    """A handler's effect can only be made again by its handler."""
    spec = forward[seq].spec
    return spec.owner if spec.role is Role.EFFECT and spec.owner in forward and spec.owner is not None else seq


def _undid(run: Run, node: Node) -> bool:
    """Whether this is an undo that has, or may have, reversed its step."""
    if node.spec.role is not Role.UNDO:
        return False
    begun = node.tally.attempt > 0 or node.tally.in_doubt or node.tally.child is not None
    if begun and node.state not in FINAL and run.status is Status.RUNNING:
        raise Conflict(
            f"{node.spec.name!r} has begun but not ended, so it is unknown whether its step still stands. "
            "Wait for it, retry it or skip it, and then reset."
        )
    return node.state is State.SUCCEEDED or (begun and node.state is not State.SKIPPED)


def _waits_in_front(forward: dict[int, Node], chosen: set[int]) -> set[int]:
    waits: set[int] = set()
    seen: set[int] = set()
    ahead = [source for seq in chosen for source in forward[seq].spec.sources]
    while ahead:
        seq = ahead.pop()
        spec = forward[seq].spec
        if spec.kind in WAITS:
            waits.add(seq)
        elif spec.kind in PASSING and seq not in seen:
            seen.add(seq)
            ahead += spec.sources
    return waits


def _losers(forward: dict[int, Node], afresh: set[int]) -> set[int]:
    """The waits that were canceled by a race which is now to be run again."""
    losers: set[int] = set()
    seen = set(afresh)
    ahead = [source for seq in afresh if forward[seq].spec.join is Join.ANY for source in forward[seq].spec.sources]
    while ahead:
        node = forward[ahead.pop()]
        lost = node.state in (State.SKIPPED, State.CANCELED) and node.spec.kind in PASSING | WAITS
        if lost and node.seq not in seen:
            seen.add(node.seq)
            ahead += node.spec.sources
            if node.state is State.CANCELED and not node.tally.halted:
                losers.add(node.seq)
    return losers


def _following(forward: dict[int, Node], firsts: set[int]) -> tuple[set[int], set[int]]:
    after: dict[int, list[int]] = defaultdict(list)
    owns: dict[int, list[int]] = defaultdict(list)
    for seq, node in forward.items():
        for source in node.spec.sources:
            after[source].append(seq)
        if node.spec.owner is not None:
            owns[node.spec.owner].append(seq)
    afresh: set[int] = set()
    reopened: set[int] = set()
    ahead = list(firsts) + (list(forward) if ROOT in firsts else [])
    while ahead:
        seq = ahead.pop()
        if seq in afresh:
            continue
        afresh.add(seq)
        ahead += after[seq] + owns[seq]
        spec = forward[seq].spec
        if spec.role is Role.ITEM and spec.owner is not None and spec.owner not in reopened:
            reopened.add(spec.owner)
            ahead += after[spec.owner]
    return afresh, reopened


def is_kept(batch: Batch, old: Run, node: Node, cut: Cut) -> bool:
    if node.seq == ROOT or node.seq in cut.afresh or node.seq in cut.reopened:
        return False
    if node.state not in FINAL or node.tally.halted:  # unless it is an item of a map whose own outcome stands
        owner = node.spec.owner
        return node.spec.role is Role.ITEM and owner is not None and is_kept(batch, old, cut.nodes[owner], cut)
    if node.state is State.FAILED:
        owner = node.spec.owner
        if node.spec.role is Role.ITEM and owner is not None and not cut.nodes[owner].spec.collect:
            return is_kept(batch, old, cut.nodes[owner], cut)
        return edges.handled(batch, old, node)
    return True


def mending(batch: Batch, run: Run, failed: list[Node]) -> Choice:
    """The choice that tries these failures again, and repeats nothing else."""
    nodes = list({node.seq: node for node in (_culprit(batch, run, one) for one in failed)}.values())
    return Choice(nodes, mend=True, rejoined={n.seq for n in nodes if n.tally.child and n.state is State.FAILED})


def causes(batch: Batch, run: Run) -> list[Node]:
    """The failures that stopped the run."""
    if run.tally.ending is None:
        return []
    everything = batch.all_nodes(run)
    forward = {node.seq for node in everything if node.spec.role in FORWARD}
    failed = [n for n in everything if n.state is State.FAILED and {n.seq, n.spec.owner or ROOT} <= forward]
    return [node for node in failed if not edges.handled(batch, run, node)]


def _culprit(batch: Batch, run: Run, node: Node) -> Node:
    """A map fails by one of its items, and a script by one of its steps. The others' work stands."""
    failure = node.tally.failure
    if node.spec.kind in (Kind.MAP, Kind.START) and failure:
        return next((other for other in batch.all_nodes(run) if other.spec.name == failure.node), node)
    return node
