"""What must be true of the order of a run's events. Each rule yields what it finds wrong."""

import math
from collections import defaultdict

from orchestrator.model import documents, results
from orchestrator.model.events import EventType as Type
from orchestrator.model.spec import FORWARD, ROOT, Join, Kind, On, Role
from orchestrator.model.state import FINAL, State, Status

OUTCOMES = frozenset({Type.SUCCEEDED, Type.FAILED, Type.SKIPPED, Type.CANCELED, Type.KEPT})
COMPENSATED = frozenset({Status.FAILED, Status.CANCELED, Status.TIMED_OUT})
AFTER_THE_CLOSE = frozenset({Type.SUCCEEDED_LATE, Type.OPERATOR})

CLOCK_LAG = 50_000  # a claim is stamped by its own process, whose reading of the database's clock errs early


def is_taken(run, source, edge):
    if edge.on is On.ALWAYS:
        return source.state in FINAL
    if edge.on is On.FAILED:
        return source.state is State.FAILED
    if source.state is not State.SUCCEEDED or source.info.timed_out != (edge.on is On.TIMED_OUT):
        return False
    if edge.when is None:
        return True
    return documents.same(results.result(lambda seqs: [run.nodes[seq] for seq in seqs], source), edge.when)


def ended(run, node):
    """The id of the node's outcome."""
    return next((one.id for one in run.of_node[node.seq] if one.type in OUTCOMES), math.inf)


def began(run, node):
    """The event with which the node's turn came in this run, if it did."""
    return next((one for one in run.of_node[node.seq] if one.type in (Type.SCHEDULED, Type.SUCCEEDED)), None)


def by_hand(run, node):
    return bool(run.events(Type.OPERATOR, node))


def undoable_steps(run):
    roles = (Role.STEP, Role.ITEM, Role.INHERITED)
    return [node for node in run.nodes.values() if node.spec.undo and node.spec.role in roles]


def history_is_whole(run):
    if [one.id for one in run.history] != list(range(1, run.row.events + 1)):
        yield "its history has gaps or repeats"
    if len(run.events(Type.RUN_STARTED)) != 1:
        yield "it did not start exactly once"
    closings = run.events(Type.RUN_CLOSED)
    if [one.event.detail for one in closings] != ([] if run.row.status is Status.RUNNING else [run.row.status]):
        yield f"it is {run.row.status}, but closed as {[one.event.detail for one in closings]}"
    for one in run.history[closings[0].id :] if closings else ():
        is_tag = one.type is Type.OPERATOR and one.event.detail.startswith("tag ")
        if not is_tag and (one.type not in AFTER_THE_CLOSE or one.event.node is None):
            yield f"it had the event {one.type} after it closed"


def each_node_has_one_outcome(run):
    for node in run.nodes.values():
        events = run.of_node[node.seq]
        outcomes = [one.event.detail if one.type is Type.KEPT else one.type for one in events if one.type in OUTCOMES]
        if outcomes != ([node.state] if node.state in FINAL else []):
            yield f"{node.spec.name} is {node.state}, but its outcomes are {list(map(str, outcomes))}"
        elif outcomes and any(one.type is Type.STARTED and one.id > ended(run, node) for one in events):
            yield f"{node.spec.name} started after its outcome"


def each_extra_start_is_explained(run):
    for node in run.nodes.values():
        claimed = False
        for one in run.of_node[node.seq]:
            if one.type is Type.STARTED:
                if claimed:
                    yield f"{node.spec.name} started again (event {one.id}) with no failure, timeout or lost lease"
                claimed = True
            elif one.type in (Type.ATTEMPT_FAILED, Type.RELEASED):
                claimed = False
        if len(run.events(Type.SCHEDULED, node)) > 1:
            yield f"{node.spec.name} was scheduled twice"


def only_repeated_losses_fail_a_step(run):
    """It takes two lost workers to make a step a suspect, and three more to convict it."""
    for one in run.events(Type.FAILED):
        node = run.nodes[one.event.node]
        failures = [other.event.failure.type for other in run.events(Type.ATTEMPT_FAILED, node)]
        unanswered = sum(failure in ("WorkerLost", "Timeout") for failure in failures)
        is_own = one.event.failure.node == node.spec.name  # A script fails with the failure of its step.
        if one.event.failure.type == "WorkerLost" and is_own and failures and unanswered < 5:
            yield f"{node.spec.name} failed after only {unanswered} lost workers"
    for node in run.nodes.values():
        if node.info.on_probation and node.state in (State.READY, State.BACKOFF):
            yield f"{node.spec.name} is on probation while it is {node.state}"


def nothing_begins_before_its_edges(run):
    for node in run.nodes.values():
        first = began(run, node)
        if first is None or node.seq == ROOT:
            continue
        spec, edges = node.spec, run.incoming[node.seq]
        resolved = [is_taken(run, source, edge) for source, edge in edges if ended(run, source) < first.id]
        enough = all(resolved) if spec.join is Join.ALL else any(resolved)
        if not enough or (spec.join is not Join.ANY and len(resolved) < len(edges)):
            yield f"{spec.name} began early: {sum(resolved)} of its {len(edges)} edges were taken"
        if spec.role is Role.ITEM:
            opened = began(run, run.nodes[spec.owner])
            if opened is None or opened.id > first.id:
                yield f"{spec.name} began before its map"


def nothing_happens_before_its_time(run):
    for node in run.nodes.values():
        spec, info = node.spec, node.info
        length = spec.delay if spec.kind is Kind.TIMER else spec.timeout if info.timed_out else None
        waited = length is not None and node.state is State.SUCCEEDED and run.events(Type.SCHEDULED, node)
        if waited and info.closed_at < info.scheduled_at + length and not by_hand(run, node):
            yield f"{spec.name} fired early"
        due = info.scheduled_at + spec.delay if spec.kind is Kind.TASK and info.scheduled_at else 0
        for one in run.of_node[node.seq]:
            if one.type is Type.ATTEMPT_FAILED and one.event.failure.type != "WorkerLost":
                due = one.at + spec.retry.delay
            elif one.type is Type.OPERATOR:
                due = 0
            elif one.type is Type.STARTED and one.at < due - CLOCK_LAG:
                yield f"{spec.name} started {due - one.at} microseconds before its time"


def a_stop_ends_forward_work(run):
    for stop in run.events(Type.RUN_STOPPING):
        for one in run.history[stop.id :]:
            if one.type in (Type.STARTED, Type.SCHEDULED):
                node, script = run.nodes[one.event.node], run.row.info.script
                spec = node.spec
                if script and script.stop_yield and (spec.yield_number >= script.stop_yield or node.info.shielded):
                    interrupted = [other for other in run.nodes.values() if other.info.interrupted]
                    if not node.info.shielded and any(ended(run, other) > one.id for other in interrupted):
                        yield f"{spec.name} was {one.type} before the steps that it cleans up after had settled"
                    continue
                # A signal that a handler sent commits with that handler's success.
                if spec.role in FORWARD and not (spec.role is Role.EFFECT and spec.kind is Kind.SEND):
                    yield f"{spec.name} was {one.type} after the run began to stop"


def what_took_effect_is_undone(run):
    undos = _undos(run)
    for step in undoable_steps(run):
        undo = undos.get(step.seq)
        # A success that is reported once compensation has begun is left to an operator.
        late = run.events(Type.SUCCEEDED_LATE, step)
        known = step.info.evidence and (not late or (undo and undo.info.key))
        took_effect = known or (step.state is State.SUCCEEDED and not step.info.timed_out)
        due = took_effect or (step.info.in_doubt and step.spec.undo.in_doubt)
        if undo and began(run, undo) and not (due and run.row.info.ending):
            yield f"{step.spec.name} was undone for no reason"
        done = undo and (undo.state is State.SUCCEEDED or by_hand(run, undo) or began(run, undo))
        in_time = late and undo and undo.info.key is None and late[0].id < ended(run, undo)
        if (due or in_time) and run.row.status in COMPENSATED and not done and not step.info.resolution:
            yield f"{step.spec.name} took effect, but was not undone"


def undos_go_in_reverse_order(run):
    undos = {seq: undo for seq, undo in _undos(run).items() if undo.info.key}
    if not undos:
        return
    forward = [node for node in run.nodes.values() if node.spec.role in FORWARD]
    undos_of = defaultdict(list)
    for seq, undo in undos.items():
        spec = run.nodes[seq].spec
        undos_of[spec.owner if spec.role is Role.ITEM else seq].append(undo)
    # For each step, when the last of the undos ended that belong to what followed from it.
    settled = max(ended(run, node) for node in forward)
    last = defaultdict(lambda: settled)
    for step in reversed(forward):
        for undo in undos_of[step.seq]:
            if (first := began(run, undo)) and first.id < last[step.seq]:
                yield f"{undo.spec.name} began before what followed its step had settled and been undone"
        after = max([last[step.seq], *(ended(run, undo) for undo in undos_of[step.seq] if not by_hand(run, undo))])
        for source in step.spec.sources:
            last[source] = max(last[source], after)


def _undos(run):
    return {n.spec.owner: n for n in run.nodes.values() if n.spec.role is Role.UNDO and n.spec.owner is not None}


ALL = (
    history_is_whole,
    each_node_has_one_outcome,
    each_extra_start_is_explained,
    only_repeated_losses_fail_a_step,
    nothing_begins_before_its_edges,
    nothing_happens_before_its_time,
    a_stop_ends_forward_work,
    what_took_effect_is_undone,
    undos_go_in_reverse_order,
)
