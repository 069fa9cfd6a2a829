"""What must be true of the effects of steps, within a run and across the runs that retry or undo it.

Each rule gets a run and the `Effects` of all runs, and yields what it finds wrong.
"""

import math
from collections import defaultdict

from orchestrator.model.events import EventType as Type
from orchestrator.model.spec import UNDO_KEY_SUFFIX, Join, Kind, On, Role
from orchestrator.model.state import Resolution, State, Status
from tests.faults.history_rules import by_hand, ended, is_taken, undoable_steps

DONE = frozenset({Status.COMPLETED, Status.CONTINUED_AS_NEW})


class Effects:
    """What the rows and the ledger say about effects. An idempotency key stands for one, whichever run uses it."""

    def __init__(self, runs, real):
        self.runs = runs
        self._first = {}  # For each key, the first generation in which a handler really got to its end.
        for run, seq in ((runs[run_id], seq) for run_id, seq in real if run_id in runs):
            key = run.row.key_of(run.nodes[seq])
            self._first[key] = min(run.row.generation, self._first.get(key, math.inf))
        self._undos, self._holders = defaultdict(list), defaultdict(list)
        for run in runs.values():
            for node in run.nodes.values():
                if node.spec.role is Role.UNDO and node.info.key:
                    self._undos[key_undone_by(node)].append((run, node))
                elif node.info.key:
                    self._holders[node.info.key].append((run.row, node))
            for run_id, seq in run.row.info.inherited.values():
                step = runs[run_id].nodes[seq]
                self._holders[runs[run_id].row.key_of(step)].append((run.row, step))

    def undos(self, run, step):
        """Each node that was made to undo the step, with its run."""
        return self._undos[run.row.key_of(step)]

    def is_undone(self, run, step):
        """An undo that the run itself began before a late success may have found nothing to reverse."""
        late = max((one.id for one in run.events(Type.SUCCEEDED_LATE, step)), default=0)
        return any(
            undo.state is State.SUCCEEDED and (where is not run or run.of_node[undo.seq][0].id > late)
            for where, undo in self.undos(run, step)
        )

    def is_taken_over(self, run, step):
        """Whether a later run answers for the step, and knows of its late success if it had one."""
        holders = self._holders[run.row.key_of(step)]
        heirs = [heir for row, heir in holders if row.generation > run.row.generation]
        return any(succeeded(heir) or heir.info.evidence or not step.info.evidence for heir in heirs)

    def is_dismissed(self, run, step):
        """A success that comes after a dismissal opens the matter again. A reset that keeps the step keeps both."""
        late = [one.id for one in run.events(Type.SUCCEEDED_LATE, step)]
        if (asked := _asked(run, step, "dismiss")) or late or not run.events(Type.KEPT, step):
            return max(asked, default=0) > max(late, default=0)
        return step.info.resolution is Resolution.DISMISSED

    def may_have_happened(self, run, step):
        really = self._first.get(run.row.key_of(step), math.inf) <= run.row.generation
        if really or succeeded(step) or step.info.evidence or step.info.in_doubt:
            return True
        # Only a handler's own Fail says that an attempt had no effect, and no attempt follows that.
        errors = [one.event.failure.type for one in run.events(Type.ATTEMPT_FAILED, step)]
        return len(errors) > 1 or bool({"Timeout", "WorkerLost"} & {*errors})


def key_undone_by(undo):
    return undo.info.key.partition(UNDO_KEY_SUFFIX)[0]


def succeeded(step):
    return step.state is State.SUCCEEDED and not step.info.timed_out


def _asked(run, step, verb):
    return [one.id for one in run.events(Type.OPERATOR, step) if one.event.detail.startswith(verb)]


def _lists(unresolved, step):
    return bool(unresolved) and (step.spec.name in unresolved.names or unresolved.count > len(unresolved.names))


def each_effect_is_accounted_for(run, effects):
    info = run.row.info
    for step in undoable_steps(run) if run.row.closed_at else ():
        if not effects.may_have_happened(run, step) or (run.row.status in DONE and succeeded(step)):
            continue
        if effects.is_undone(run, step) or _lists(info.in_doubt, step):
            continue
        if _lists(info.standing, step):
            if not (succeeded(step) or step.info.evidence or step.info.partial):
                yield f"{step.spec.name} is said to stand, though nobody knows that it took effect"
            continue
        resolution = step.info.resolution
        moved = resolution is Resolution.MOVED and effects.is_taken_over(run, step)
        if not (moved or (resolution is Resolution.DISMISSED and effects.is_dismissed(run, step))):
            yield f"{step.spec.name} may have taken effect, but is neither undone, nor standing, nor in doubt"


def only_open_doubt_is_counted(run, effects):
    """The rule above finds the steps that the count leaves out, and this one those that it should not have."""
    listed = run.row.info.in_doubt
    if run.in_doubt != (listed.count if listed else None):
        yield f"its column counts {run.in_doubt} steps in doubt, but it lists {listed}"
    if listed is None:
        return
    if not run.row.closed_at:
        yield "it lists doubt before it has closed"
    steps = [step for step in undoable_steps(run) if step.spec.name in listed.names]
    if len(steps) != len(listed.names) or listed.count < len(steps):
        yield f"it lists {listed} as in doubt, but has {len(steps)} such steps with an undo"
    for step in steps:
        undos = [undo for _, undo in effects.undos(run, step)]
        cut_short = any(undo.state is State.CANCELED or undo.info.partial for undo in undos)
        if not effects.may_have_happened(run, step) or (succeeded(step) and not cut_short):
            yield f"{step.spec.name} is listed as in doubt, though its outcome is known"
        if step.info.resolution or effects.is_dismissed(run, step):
            yield f"{step.spec.name} is listed as in doubt, though that was resolved"


def a_completed_run_handled_its_timeouts(run, effects):
    for wait in run.nodes.values() if run.row.status is Status.COMPLETED else ():
        if wait.spec.kind is not Kind.GATE or not wait.info.timed_out or wait.spec.yield_number:
            continue
        if wait.spec.role is not Role.STEP or any(edge.on in (On.TIMED_OUT, On.FAILED) for edge in wait.spec.edges):
            continue
        if not _skip_is_stopped(run, wait):
            yield f"it completed, though nothing handled the timeout of {wait.spec.name}"


def _skip_is_stopped(run, node):
    """Whether each way on from the node meets a join that fired without it, or a node that was not to run anyway."""

    def stops(target):
        sooner = [(source, edge) for source, edge in run.incoming[target.seq] if ended(run, source) < ended(run, node)]
        if target.spec.join is Join.ALL and not all(is_taken(run, source, edge) for source, edge in sooner):
            return True
        return target.state is not State.SKIPPED or by_hand(run, target) or _skip_is_stopped(run, target)

    return bool(node.spec.edges) and all(stops(run.nodes[edge.target]) for edge in node.spec.edges)


def is_reset(run):
    """Whether an operator's reset made this run. A retry or a skip cannot consent to repeat a step."""
    return bool(run.row.info.reset_from) and run.events(Type.OPERATOR)[0].event.detail.startswith("reset at")


def what_stands_is_not_repeated(run, effects, has_consent=is_reset):
    """The rows do not say whether a reset had consent, so only a caller who knows can hold it to that."""
    begun = {step.spec.name: step for step in undoable_steps(run) if run.events(Type.SCHEDULED, step)}
    later = run
    while begun and later.row.info.reset_from in effects.runs and not has_consent(later):
        later = old = effects.runs[later.row.info.reset_from]
        for before in undoable_steps(old):
            step = begun.pop(before.spec.name, None)
            if step is None or (step.spec.action, step.spec.args) != (before.spec.action, before.spec.args):
                continue
            undos = [(where, undo) for where, undo in effects.undos(old, before) if where is not run]
            dismissed = _asked(old, before, "dismiss") or effects.is_dismissed(old, before)
            if dismissed or any(undo.state is State.SUCCEEDED for _, undo in undos):
                continue
            same_key = run.row.key_of(step) == old.row.key_of(before)
            if effects.may_have_happened(old, before) and not same_key:
                yield f"{step.spec.name} ran again under a new key, though it was not undone in {old.row.id}"


def _work_of_child(run, step, effects, until):
    """The steps of the node's last child that had succeeded by then, and that nothing has dealt with."""
    rows = [row for row in run.children if row.info.parent and row.info.parent.node == step.seq]
    rows = [row for row in rows if row.started_at <= until]
    if not rows or any(undo.state is State.SUCCEEDED for _, undo in effects.undos(run, step)):
        return []
    child = effects.runs[max(rows, key=lambda row: (row.started_at, row.generation)).id]
    done = [own for own in undoable_steps(child) if succeeded(own) and not own.info.resolution]
    return [own for own in done if own.info.closed_at < until and not effects.is_undone(child, own)]


def what_stands_in_a_child_is_not_repeated(run, effects, has_consent=is_reset):
    old = effects.runs.get(run.row.info.reset_from)
    for row in run.children if old and not has_consent(run) else ():
        if row.info.parent is None or row.info.first_run_id or row.started_at < run.row.started_at:
            continue
        step, before = run.nodes[row.info.parent.node], old.nodes.get(row.info.parent.node)
        same = before and (before.spec.name, before.spec.args) == (step.spec.name, step.spec.args)
        if (
            same
            and step.spec.role is not Role.UNDO
            and (work := _work_of_child(old, before, effects, run.row.started_at))
        ):
            yield f"{step.spec.name} started a new child, though {work[0].spec.name} stands in its last one"


REPEATS = (what_stands_is_not_repeated, what_stands_in_a_child_is_not_repeated)
ALL = (
    each_effect_is_accounted_for,
    only_open_doubt_is_counted,
    a_completed_run_handled_its_timeouts,
    *REPEATS,
)
