"""Reset: a new run that keeps some of an old run's outcomes."""

from msgspec.structs import replace

from orchestrator.coordinator import backlog, nodes, runs, signals
from orchestrator.coordinator.batch import Batch
from orchestrator.coordinator.reset import planning
from orchestrator.coordinator.reset.planning import Choice, Cut
from orchestrator.coordinator.sagas import doubt, effects, inheritance, undo_runs
from orchestrator.model import results
from orchestrator.model.commands import ResetReport
from orchestrator.model.errors import Conflict
from orchestrator.model.events import EventType
from orchestrator.model.failure import Failure
from orchestrator.model.spec import PASSING, ROOT, Kind, Role
from orchestrator.model.state import FINAL, LastTask, Node, NodeTally, Resolution, Run, State, Status, StoredSignal


def reset(batch: Batch, old: Run, choice: Choice, run_id: str | None, reason: str) -> ResetReport:
    """With no `run_id`, only report."""
    if batch.current(old.workflow_id) is not old:
        # The later run may have undone, or repeated, what this one would keep.
        raise Conflict(f"Workflow {old.workflow_id!r} has a later run than {old.id}. Only the latest can be reset.")
    if old.tally.undoes:
        raise Conflict(f"Workflow {old.workflow_id!r} only runs undos, so it cannot be reset. Ask for the undo again.")
    if old.tally.undoable:
        undo_runs.refuse_while_undoing(batch, old)
    cut, redeliver = planning.cut(batch, old, choice), choice.redeliver
    ended = old if old.status is Status.RUNNING else None
    children = batch.children(old, only_open=False)
    moved = [child for child in children if _stays(child, cut)]
    doomed = [child for child in children if child.status is Status.RUNNING and not _stays(child, cut)]
    _refuse_while_stopping(batch, old, moved)
    stored = signals.of_run(batch, old, consumed_too=True)
    again = [signal for signal in stored if signal.consumer is not None and not _stays_consumed(signal, cut)]
    kept = {seq for seq, node in cut.nodes.items() if planning.is_kept(batch, old, node, cut)}

    def names(seqs: set[int]) -> list[str]:
        return [cut.nodes[seq].spec.name for seq in sorted(seqs) if cut.nodes[seq].spec.kind not in PASSING]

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
        standing=[*(step.spec.name for step in cut.standing.values()), *planning.unreached(batch, old)],
    )
    if run_id is None:
        return report
    _refuse_to_repeat(choice, cut, report)

    run = runs.follow(batch, old, run_id)
    copies = [_copy(batch, old, node, cut, seq in kept) for seq, node in cut.nodes.items() if seq not in cut.dropped]
    for copy in copies:
        copy.tally.fixed = cut.nodes[copy.seq].tally.fixed
    if cut.mends:
        _bequeath(old, run, cut)
    for child in moved:
        batch.adopt(child, run.id)
    failure = Failure("Reset", f"Run {run.id} took over. {reason}")
    for child in doomed:
        runs.terminate(batch, child, failure, tell_parent=False)
    if ended:
        ended.tally.next_run_id = run.id
        batch.record(ended, EventType.OPERATOR, detail=reason)
        runs.terminate(batch, ended, failure, tell_parent=False)
    _move_doubt(batch, old, cut)
    _open(batch, run, old, copies, cut, reason)
    _take_children(batch, run, moved, reason)
    for signal in stored:
        if signal.consumer is None:
            backlog.remove(batch, old, signal)
    backlog.give_up(batch, old)
    for signal in () if redeliver else again:
        signals.drop(batch, run, signal)
    dropped = set() if redeliver else {id(signal) for signal in again}
    _take_signals(batch, run, [signal for signal in stored if id(signal) not in dropped], cut)
    return replace(report, run_id=run.id)


def _refuse_to_repeat(choice: Choice, cut: Cut, report: ResetReport) -> None:
    if cut.mends and cut.unsure:
        raise Conflict(
            f"Part of the work of {_listed([step.spec.name for step in cut.unsure])} may still stand, so a new run can "
            "neither keep it nor safely repeat it. Undo or dismiss what is in doubt, or reset with repeat_standing."
        )
    if report.standing and not (cut.mends or choice.repeat_standing):
        raise Conflict(
            f"This reset would repeat {_listed(report.standing)}, whose undo has not run. Cancel the run to undo that "
            "first, reset at a later step, or give repeat_standing to repeat it under a new idempotency key."
        )


def _listed(names: list[str], most: int = 10) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _bequeath(old: Run, run: Run, cut: Cut) -> None:
    """Note the steps that the new run must not repeat blindly, but has no node for yet."""
    dropped = (cut.nodes[seq] for seq in sorted(cut.dropped))
    steps = [step for step in dropped if step.seq in cut.standing or _in_doubt(step, cut)]
    steps += (step for step in cut.standing.values() if step.spec.role is Role.INHERITED)
    run.tally.inherited = old.tally.inherited | {step.spec.name: (old.id, step.seq) for step in steps}
    old.tally.inherited = {}


def _move_doubt(batch: Batch, old: Run, cut: Cut) -> None:
    """The new run answers for each step in doubt, except one that it repeats under a new key."""
    for step in doubt.open_in(batch, old):
        if cut.mends or (step.seq in cut.nodes and step.seq not in cut.afresh):
            doubt.resolve(batch, old, step, Resolution.MOVED)
    if old.tally.in_doubt:
        doubt.take_stock(batch, old)


def _refuse_while_stopping(batch: Batch, old: Run, moved: list[Run]) -> None:
    """A reset must not undo a cancel that is on its way through a hierarchy."""
    link = old.tally.parent
    parent = batch.find_run(old.parent_run_id) if old.parent_run_id and link and link.waits else None
    waited = [child for child in moved if child.tally.parent and child.tally.parent.waits]
    undoing = parent and link and batch.node(parent, link.node).spec.role is Role.UNDO
    for other in waited if undoing or parent is None else [parent, *waited]:
        if other.status is Status.RUNNING and other.tally.ending:
            raise Conflict(f"The related workflow {other.workflow_id!r} is stopping. Wait until it has closed.")


def _in_doubt(node: Node, cut: Cut) -> bool:
    return effects.may_have_run(node) and node.seq not in cut.undone


def _copy(batch: Batch, old: Run, node: Node, cut: Cut, kept: bool) -> Node:
    tally = node.tally
    key = results.idempotency_key(old, node)
    if kept and node.state not in FINAL:  # an item that was still in flight when its map was skipped
        ended = NodeTally(key=key, halted=True, in_doubt=_in_doubt(node, cut), closed_at=tally.started_at)
        return Node(node.seq, node.spec, ended, State.CANCELED)
    if kept:
        evidence = tally.evidence and replace(tally.evidence, event=min(tally.evidence.event, 1))
        return Node(
            node.seq, node.spec, replace(tally, key=key, carried=True, evidence=evidence), node.state, node.output
        )
    stands = node.seq in cut.standing and cut.mends if node.seq in cut.afresh else node.spec.undo is not None
    if stands and effects.took_effect(node):
        heir = Node(node.seq, node.spec, NodeTally())
        inheritance.inherit(batch, heir, old, node)
        return heir
    preset = tally.preset if (node.state not in FINAL or tally.halted) and not tally.evidence else None
    in_doubt = _in_doubt(node, cut)
    # A retry of a step that may have taken effect must not let it take effect twice.
    if node.seq in cut.afresh and not (in_doubt and cut.mends):
        return Node(node.seq, node.spec, NodeTally(preset=preset))
    if node.seq == ROOT:
        same = NodeTally(key=tally.key or old.id, scheduled_at=tally.scheduled_at)
        return Node(ROOT, node.spec, same)
    # A gate that was closed could take no signal, so only a timer keeps its deadline through a stop.
    waiting = node.spec.kind is Kind.TIMER or (node.spec.kind is Kind.GATE and node.state is State.WAITING)
    fresh = NodeTally(key=key, preset=preset, in_doubt=in_doubt, scheduled_at=tally.scheduled_at if waiting else None)
    fresh.first, fresh.count = tally.first, tally.count
    return Node(node.seq, node.spec, fresh)


def _open(batch: Batch, run: Run, old: Run, copies: list[Node], cut: Cut, reason: str) -> None:
    root, *rest = copies
    runs.open_run(batch, run, replace(root.spec, delay=0), f"reset from {old.id}").tally = root.tally
    batch.record(run, EventType.OPERATOR, detail=reason)
    tally, before = run.tally, old.tally
    tally.reset_from, tally.carried = old.id, True
    tally.planned, tally.size, tally.undoable = before.planned, copies[-1].seq + 1, before.undoable
    tally.doubtful, tally.format = before.doubtful, before.format
    tally.unchecked = [seq for seq in before.unchecked if seq not in cut.dropped]
    tally.unchecked_signals = sorted({*tally.unchecked_signals, *before.unchecked_signals})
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


def _take_children(batch: Batch, run: Run, children: list[Run], reason: str) -> None:
    """An unfinished node goes on with its child, so that the child's committed steps do not run again."""
    run.tally.children = len(children)
    in_order = sorted(children, key=lambda child: (child.started_at, child.generation))
    newest = {child.tally.parent.node: child for child in in_order if child.tally.parent}
    unfinished = {seq: child for seq, child in newest.items() if run.nodes[seq].state not in FINAL}
    batch.load_latest(child.workflow_id for child in unfinished.values())
    for seq, child in unfinished.items():
        if child.status in (Status.RUNNING, Status.COMPLETED):
            run.nodes[seq].tally.child = child.workflow_id
        elif batch.current(child.workflow_id) is child:
            run.nodes[seq].tally.child, run.nodes[seq].tally.revive = child.workflow_id, reason


def revive_child(batch: Batch, run: Run, node: Node) -> None:
    """The node's turn has come. Its child goes on from where it stopped, unless somebody has seen to that."""
    reason, node.tally.revive = node.tally.revive, None
    child = batch.current(node.tally.child) if reason and node.tally.child else None
    if reason and child and child.parent_run_id == run.id and child.status not in (Status.RUNNING, Status.COMPLETED):
        reset(batch, child, planning.mending(batch, child, planning.causes(batch, child)), batch.new_id(), reason)


def _stays_consumed(signal: StoredSignal, cut: Cut) -> bool:
    if signal.consumer == ROOT:
        return signal.turn is not None and signal.turn <= cut.turn
    if signal.consumer in cut.standing and cut.mends:
        return True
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
