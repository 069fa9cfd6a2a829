"""What operators do to a run."""

from msgspec.structs import replace

from orchestrator.coordinator import advance, blocks, clean_up, edges, fixing, runs, timers
from orchestrator.coordinator.batch import Batch
from orchestrator.coordinator.reset import new_run, planning
from orchestrator.coordinator.sagas import effects, stragglers
from orchestrator.model.commands import (
    Cancel,
    Operation,
    Pause,
    Reset,
    ResetReport,
    Resume,
    RetryNode,
    SkipNode,
    Terminate,
)
from orchestrator.model.errors import Conflict, NotFound, nearest
from orchestrator.model.events import EventType
from orchestrator.model.failure import Failure, storable
from orchestrator.model.spec import FORWARD, ROOT, Kind, OnClose
from orchestrator.model.state import FINAL, Node, Run, State, Status


def _entry(verb: str, command: Operation[object]) -> str:
    return storable(f"{verb}: {command.reason}") if command.reason else verb


def log(batch: Batch, run: Run, verb: str, command: Operation[object], node: Node | None = None) -> None:
    batch.record(run, EventType.OPERATOR, node, _entry(verb, command))


def cancel(batch: Batch, command: Cancel) -> bool:
    run = runs.find(batch, command.target)
    if run.status is not Status.RUNNING:
        return False
    if run.info.ending:
        root = batch.node(run, ROOT)
        if clean_up.is_stopped(run) or not root.info.failure:
            return False
        log(batch, run, "cancel", command)
        clean_up.end(batch, run, root, replace(root.info.failure, node=None))  # It gives a blocked clean-up up.
        return True
    log(batch, run, "cancel", command)
    runs.stop(batch, run, Status.CANCELED, Failure("Canceled", storable(command.reason or "On request.")))
    return True


def terminate(batch: Batch, command: Terminate) -> None:
    run = runs.find_open(batch, command.target)
    log(batch, run, "terminate", command)
    runs.terminate(batch, run, Failure("Terminated", storable(command.reason or "On request.")))


def pause(batch: Batch, command: Pause) -> bool:
    run = runs.find_open(batch, command.target)
    if run.info.ending:
        raise Conflict(f"Workflow {run.workflow_id!r} is already stopping, and compensation cannot be paused.")
    if run.info.paused:
        return False
    run.info.paused = True
    log(batch, run, "pause", command)
    return True


def resume(batch: Batch, command: Resume) -> bool:
    run = runs.find_open(batch, command.target)
    if not run.info.paused:
        return False
    run.info.paused = False
    log(batch, run, "resume", command)
    for node in batch.open_nodes(run):
        if node.state is State.HELD:
            advance.begin(batch, run, node)
    return True


def find_node(batch: Batch, run: Run, wanted: str | int) -> Node:
    """Find a node by its number or name, or by the name of its task if only one node runs that task."""
    everything = batch.all_nodes(run)
    found = [node for node in everything if wanted in (node.seq, node.spec.name)]
    found = found or [node for node in everything if node.spec.action == wanted and node.seq != ROOT]
    if len(found) == 1:
        return found[0]
    hint = nearest(str(wanted), (node.spec.name for node in (found or everything)[:2000]))
    raise NotFound(f"Workflow {run.workflow_id!r} has no node {wanted!r}.{hint}")


def changeable(run: Run) -> Run:
    if run.archived:
        raise Conflict(f"Workflow {run.workflow_id!r} is archived, so it can only be read. Start it again instead.")
    return run


def _already_reset(batch: Batch, workflow_id: str, run_id: str) -> Run | None:
    """Return the run that this very command made, if it is being applied again after a lost reply."""
    current = batch.current(workflow_id)
    return current if current and current.key == run_id else None


def _reset(batch: Batch, run: Run, choice: planning.Choice, run_id: str, entry: str) -> tuple[Run, ResetReport]:
    report = new_run.reset(batch, run, choice, run_id, entry)
    new = batch.runs[report.run_id or ""]
    new.key = run_id
    return new, report


def reset_run(batch: Batch, command: Reset) -> ResetReport:
    target = command.target
    if made := _already_reset(batch, target.workflow_id, command.run_id):
        return ResetReport(made.workflow_id, made.info.reset_from or "", made.id, None, [], [], [], [], [], [], [])
    run = runs.find(batch, target)
    node = find_node(batch, changeable(run), command.node)
    verb = f"reset at {node.spec.name}"
    choice = planning.Choice([node], command.redeliver, repeat_standing=command.repeat_standing)
    if command.repeat_standing and (standing := new_run.reset(batch, run, choice, None, verb).standing):
        verb += f", with consent to repeat {new_run.listed(standing)}"
    entry = _entry(verb, command)
    if command.dry_run:
        return new_run.reset(batch, run, choice, None, entry)
    return _reset(batch, run, choice, command.run_id, entry)[1]


def retry(batch: Batch, command: RetryNode) -> str:
    if made := _already_reset(batch, command.target.workflow_id, command.run_id):
        return made.id
    run = changeable(runs.find(batch, command.target))
    named = [] if command.node is None else [find_node(batch, run, command.node)]
    waiting = [n for n in named or batch.open_nodes(run) if n.state in (State.BACKOFF, State.BLOCKED)]
    for node in waiting:
        log(batch, run, "retry", command, node)
        if node.state is State.BLOCKED:
            node.info.failures = node.info.losses = 0
            node.info.child = None
            blocks.clear(batch, run, node)
        advance.begin(batch, run, node)
    aside = [batch.node(run, seq) for seq in run.set_aside if not named or seq == named[0].seq]
    for node in aside:
        log(batch, run, "retry", command, node)
        timers.take_up(batch, run, node)
    if waiting or aside:
        return run.id
    failed = [node for node in named if node.state is State.FAILED] if named else planning.causes(batch, run)
    if not failed:
        what = f"{command.node!r} is {named[0].state}" if named else f"Workflow {run.workflow_id!r} is {run.status}"
        raise Conflict(f"{what}, with no failure to retry. To run a step again, reset at it.")
    choice = planning.mending(batch, run, failed)
    return _reset(batch, run, choice, command.run_id, _entry("retry", command))[0].id


def skip(batch: Batch, command: SkipNode) -> str:
    if made := _already_reset(batch, command.target.workflow_id, command.run_id):
        return made.id
    run = changeable(runs.find(batch, command.target))
    node = find_node(batch, run, command.node)
    name, spec = node.spec.name, node.spec
    if node.seq == ROOT and node.state not in FINAL and run.info.ending:
        log(batch, run, "skip", command, node)
        clean_up.note(run, "The rest of its clean-up was skipped.")
        clean_up.end(batch, run, node, None)
        return run.id
    if spec.kind in (Kind.START, Kind.JOIN, Kind.MARK):
        raise Conflict(f"{name!r} does no work of its own. Skip a task, gate, timer, child or map.")
    if node.state is State.FAILED and spec.role in FORWARD:
        entry = _entry(f"reset to skip {name}", command)
        run = _reset(batch, run, planning.Choice([node], mend=True), command.run_id, entry)[0]
        if node.seq not in run.nodes:
            raise Conflict(
                f"Steps before {name!r} were undone, so a new run has to make it again. "
                "Retry the run, and skip it there."
            )
        node = run.nodes[node.seq]
    elif node.state in FINAL:
        raise Conflict(f"{name!r} has already ended {node.state}. To run it again, reset at it.")
    log(batch, run, "skip", command, node)
    _settle_by_hand(batch, run, node, command.result)
    return run.id


def _settle_by_hand(batch: Batch, run: Run, node: Node, result: str | None) -> None:
    # A result ends the doubt only once the run reaches the node, because the run may stop before that.
    is_answered = result is not None and node.state is not State.PENDING
    node.info.in_doubt = effects.may_have_run(node) and not is_answered and node.spec.role in FORWARD
    if node.spec.kind is Kind.CHILD:
        for child, link in runs.cancel_children(batch, run, {node.seq}):
            # Nothing waits for it now, and the run's close must not cut its compensation short.
            child.info.parent = replace(link, waits=False, on_close=OnClose.ABANDON)
            batch.touch(child)
    if result is not None:
        fixing.note_unchecked(batch, run, node)
    if node.state is State.PENDING:
        # What follows must not run early, so the outcome is kept until the run reaches the node.
        node.info.preset = result or ""
        batch.change(run, node)
    else:
        stragglers.keep_slot(batch, run, node)
        edges.drop(batch, run, node, State.SKIPPED if result is None else State.SUCCEEDED, result)
