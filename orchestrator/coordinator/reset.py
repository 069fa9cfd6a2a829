"""Reset: a new run that keeps some of an old run's outcomes."""

from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from orchestrator.coordinator import edges, nodes, runs, signals
from orchestrator.coordinator.batch import Batch
from orchestrator.model import values
from orchestrator.model.commands import ResetReport
from orchestrator.model.errors import Conflict, Invalid
from orchestrator.model.events import EventType
from orchestrator.model.failure import Failure
from orchestrator.model.spec import DEADLINE, FORWARD, ROOT, Kind, Role
from orchestrator.model.state import FINAL, LastTask, Node, NodeTally, Run, State, Status, StoredSignal

_PASSING = frozenset({Kind.JOIN, Kind.MARK})


@dataclass(frozen=True)
class Choice:
    nodes: list[Node]
    redeliver: bool = True
    mend: bool = False  # a retry or skip of these very nodes: the waits in front of them are not repeated


@dataclass(frozen=True)
class Cut:
    """How a reset divides a run's forward nodes."""

    nodes: dict[int, Node]
    afresh: set[int]
    reopened: set[int]  # maps that keep some of their items
    dropped: set[int]  # afresh, and made again only if the new run gets that far
    undone: set[int]
    turn: int  # a script goes on from this yield


def reset(batch: Batch, old: Run, choice: Choice, run_id: str | None, reason: str) -> ResetReport:
    """With no `run_id`, only report."""
    cut, redeliver = _cut(batch, old, choice), choice.redeliver
    current = batch.current(old.workflow_id)
    ended = current if current and current.status is Status.RUNNING else None
    if ended and runs.first_run_id(ended) != runs.first_run_id(old):
        raise Conflict(f"Workflow {old.workflow_id!r} has been started again, and that run is open. End it first.")
    children = batch.children(old, only_open=False)
    moved = [child for child in children if _stays(child, cut)]
    doomed = [child for child in children if child.status is Status.RUNNING and not _stays(child, cut)]
    stored = signals.of_run(batch, old, consumed_too=True)
    again = [signal for signal in stored if signal.consumer is not None and not _stays_consumed(signal, cut)]
    kept = {seq for seq, node in cut.nodes.items() if _is_kept(batch, old, node, cut)}

    def names(seqs: set[int]) -> list[str]:
        return [cut.nodes[seq].spec.name for seq in sorted(seqs) if cut.nodes[seq].spec.kind not in _PASSING]

    report = ResetReport(
        old.workflow_id,
        old.id,
        run_id,
        ended.id if ended else None,
        afresh=names(cut.afresh - {ROOT}),
        resumed=names(set(cut.nodes) - cut.afresh - kept - {ROOT}),
        kept=names(kept),
        undone=names(cut.undone),
        signals=[signal.name for signal in again if redeliver],
        moved_children=[child.workflow_id for child in moved],
        terminated_children=[child.workflow_id for child in doomed],
    )
    if run_id is None:
        return report

    run = runs.follow(batch, old, run_id)
    copies = [_copy(old, node, cut, seq in kept) for seq, node in cut.nodes.items() if seq not in cut.dropped]
    for child in moved:
        batch.adopt(child, run.id)
    failure = Failure("Reset", f"Run {run.id} took over. {reason}")
    for child in doomed:
        runs.terminate(batch, child, failure, tell_parent=False)
    if ended:
        ended.tally.next_run_id = run.id
        batch.record(ended, EventType.OPERATOR, detail=reason)
        runs.terminate(batch, ended, failure, tell_parent=False)
    _open(batch, run, old, copies, cut, reason)
    _take_children(batch, run, moved)
    dropped = set() if redeliver else {id(signal) for signal in again}
    _take_signals(batch, run, [signal for signal in stored if id(signal) not in dropped], cut)
    return replace(report, run_id=run.id)


def _cut(batch: Batch, old: Run, choice: Choice) -> Cut:
    everything = batch.all_nodes(old)
    forward = {n.seq: n for n in everything if n.seq != DEADLINE and n.spec.role in FORWARD}
    for node in choice.nodes:
        if node.seq not in forward:
            raise Invalid(f"{node.spec.name!r} is not a step. Reset at the step that it belongs to.", "node")
    undone = {n.spec.owner for n in everything if n.spec.owner is not None and _undid(old, n)}
    firsts = {_step_of(forward, node.seq) for node in choice.nodes}
    if choice.mend:
        firsts.discard(ROOT)  # a script that failed by its own code decides again, from the same outcomes
    waits = set() if choice.mend else _waits_in_front(forward, firsts)
    afresh, reopened = _following(forward, firsts | undone | waits)

    last_turn = max(node.spec.turn for node in forward.values())
    turn = min((forward[seq].spec.turn for seq in afresh), default=last_turn)
    if old.tally.script and turn and not choice.mend:
        beside = [n for n in forward.values() if n.spec.turn == turn and n.spec.kind not in _PASSING]
        if all(node.seq in afresh for node in beside):
            turn -= 1  # nothing of this yield is kept, so the script is free to yield something else
    dropped = {seq for seq, node in forward.items() if node.spec.turn > turn}
    afresh |= dropped
    for seq, node in forward.items():
        owner = node.spec.owner
        if owner in afresh and owner is not None and (node.spec.role is Role.EFFECT or forward[owner].spec.item):
            dropped.add(seq)
    return Cut(forward, afresh, reopened - afresh, dropped, undone, turn)


def _step_of(forward: dict[int, Node], seq: int) -> int:
    """A handler's effect can only be made again by its handler."""
    spec = forward[seq].spec
    return spec.owner if spec.role is Role.EFFECT and spec.owner in forward and spec.owner is not None else seq


def _undid(run: Run, node: Node) -> bool:
    """Whether this is an undo that has, or may have, reversed its step."""
    if node.spec.role is not Role.UNDO:
        return False
    begun = node.tally.attempt > 0 or node.tally.child is not None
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
        if spec.kind in (Kind.GATE, Kind.TIMER):
            waits.add(seq)
        elif spec.kind in _PASSING and seq not in seen:
            seen.add(seq)
            ahead += spec.sources
    return waits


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


def _is_kept(batch: Batch, old: Run, node: Node, cut: Cut) -> bool:
    if node.seq == ROOT or node.seq in cut.afresh or node.seq in cut.reopened:
        return False
    if node.state not in FINAL:
        return False
    if node.tally.halted:  # the rest of a map whose own outcome stands are not started after all
        owner = node.spec.owner
        return node.spec.role is Role.ITEM and owner is not None and _is_kept(batch, old, cut.nodes[owner], cut)
    if node.state is State.CANCELED:  # it lost a race, which stands only if the join does
        return not any(edge.target in cut.afresh for edge in node.spec.edges)
    if node.state is State.FAILED:
        owner = node.spec.owner
        if node.spec.role is Role.ITEM and owner is not None and not cut.nodes[owner].spec.collect:
            return _is_kept(batch, old, cut.nodes[owner], cut)
        return edges.handled(batch, old, node)
    return True


def _copy(old: Run, node: Node, cut: Cut, kept: bool) -> Node:
    tally = node.tally
    key = values.idempotency_key(old, node)
    if kept:
        return Node(node.seq, node.spec, replace(tally, key=key, carried=True), node.state, node.output)
    if node.seq in cut.afresh:
        return Node(node.seq, node.spec, NodeTally())
    if node.seq == ROOT:
        same = NodeTally(key=tally.key or old.id, scheduled_at=tally.scheduled_at)
        return Node(ROOT, node.spec, same)
    waiting = node.state is State.WAITING and node.spec.kind in (Kind.GATE, Kind.TIMER)
    fresh = NodeTally(key=key, scheduled_at=tally.scheduled_at if waiting else None)
    fresh.first, fresh.count = tally.first, tally.count
    return Node(node.seq, node.spec, fresh)


def _open(batch: Batch, run: Run, old: Run, copies: list[Node], cut: Cut, reason: str) -> None:
    root, *rest = copies
    runs.open_run(batch, run, replace(root.spec, delay=0), f"reset from {old.id}").tally = root.tally
    batch.record(run, EventType.OPERATOR, detail=reason)
    tally, before = run.tally, old.tally
    tally.reset_from, tally.carried = old.id, True
    tally.planned, tally.size, tally.undoable = before.planned, copies[-1].seq + 1, before.undoable
    if before.planned:
        tally.result, tally.outputs = before.result, before.outputs
    for node in sorted(rest, key=lambda node: node.tally.closed_event or 0):
        nodes.put(batch, run, node)
        if node.state in FINAL:
            node.tally.event = node.tally.closed_event = batch.record(run, EventType.KEPT, node, node.state)
            if node.state is State.SUCCEEDED and node.spec.stage is not None:
                tally.stage = node.spec.stage
            if node.spec.kind is Kind.TASK and node.tally.attempt:
                tally.last_task = LastTask(node.seq, node.spec.action, node.state)
        else:
            tally.open += 1
            # No edge leads to these, so the reset itself has to set them going.
            node.tally.carried = not node.spec.indegree and node.spec.role is not Role.ITEM
    if before.script and cut.turn:
        steps = [node.seq for node in rest if node.spec.turn == cut.turn and node.spec.role is Role.STEP]
        flags = {name: turn for name, turn in before.script.flags.items() if turn < cut.turn}
        tally.script = replace(before.script, turn=cut.turn, awaited=max(steps), flags=flags, next_args=None)


def _stays(child: Run, cut: Cut) -> bool:
    link = child.tally.parent
    return link is not None and link.node in cut.nodes and link.node not in cut.afresh


def _take_children(batch: Batch, run: Run, children: list[Run]) -> None:
    run.tally.children = len(children)
    newest = {c.tally.parent.node: c for c in sorted(children, key=lambda c: c.started_at) if c.tally.parent}
    for seq, child in newest.items():
        node = run.nodes[seq]
        if node.state in FINAL:
            continue
        if child.status is Status.COMPLETED:
            node.tally.child = child.workflow_id
            node.state, node.output, node.tally.carried = State.SUCCEEDED, child.result, True
            node.tally.closed_at = child.closed_at
            node.tally.event = node.tally.closed_event = batch.record(run, EventType.KEPT, node, node.state)
            run.tally.open -= 1
        elif child.status is Status.RUNNING:
            node.tally.child = child.workflow_id
    batch.load_latest(child.workflow_id for child in children if child.status is Status.RUNNING)


def _stays_consumed(signal: StoredSignal, cut: Cut) -> bool:
    if signal.consumer == ROOT:
        return signal.turn is not None and signal.turn <= cut.turn
    return signal.consumer is not None and signal.consumer not in cut.afresh


def _take_signals(batch: Batch, run: Run, stored: list[StoredSignal], cut: Cut) -> None:
    """Consumed signals go first, and signals that were kept for the next run go last."""
    reserved = signals.of_run(batch, run)
    ordered = sorted(stored, key=lambda signal: not _stays_consumed(signal, cut))
    ordered += [replace(signal) for signal in reserved]
    run.tally.inbox = {}
    for signal in ordered:
        copy = signals.store(batch, run, signal.name, signal.payload, signal.key, signal.at)
        if signal.consumer is not None and _stays_consumed(signal, cut):
            copy.turn, copy.reply = signal.turn, signal.reply
            signals.consume(batch, run, copy, signal.consumer)
