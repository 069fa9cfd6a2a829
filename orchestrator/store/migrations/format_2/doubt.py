"""What each run has left in doubt or standing, which format 1 did not record."""

from collections.abc import Iterator

import sqlalchemy as sa
from alembic import op

from orchestrator.store.migrations.batches import BATCH, in_batches
from orchestrator.store.migrations.format_2 import blocked
from orchestrator.store.migrations.format_2.stored import Node, Run, Tables, unless_damaged

_DONE = ("COMPLETED", "CONTINUED_AS_NEW")
_MOST_NAMED = 100


def convert(tables: Tables) -> None:
    runs, nodes = tables.runs.c, tables.nodes.c
    # A run that completed has something to record only if it got over the failure of a step.
    tried = sa.or_(*(nodes.tally.contains(f'"{name}":') for name in ("attempt", "in_doubt")))
    # Given EXISTS, PostgreSQL would read every node again for each batch.
    first = sa.select(nodes.seq).where(nodes.run_id == runs.id, nodes.state != "succeeded", tried).limit(1)
    stumbled = first.scalar_subquery().is_not(None)
    wanted = sa.select(runs.id).where(runs.status != "RESERVED", runs.status.not_in(_DONE) | stumbled)
    for batch in in_batches("Archived runs" if tables.archived else "Open and unsuccessful runs", wanted):
        found = tables.load([row.id for row in batch])
        successors = tables.successors([run for run in found if run.closed_at])
        converted = []
        for run in found:
            with unless_damaged(run.id):
                _restore_doubt(run)
                if "doubts" in run.tally:
                    _inherit(tables, run)
                if run.closed_at is None:
                    blocked.convert(run)
                else:
                    if run.id in successors:
                        _hand_on(tables, run, successors[run.id])
                    _take_stock(run, tables.archived)
                converted.append(run)
        tables.save(converted)
    _tell_parents(tables)


def _restore_doubt(run: Run) -> None:
    """A `Fail` or a `Skip` erased the doubt that an earlier attempt had left."""
    for node in run.nodes.values():
        attempted = node.spec.kind in ("task", "closure") and (blocked.errors_of(node) or node.tally.get("losses"))
        if attempted and node.state in ("failed", "skipped"):
            node.tally["in_doubt"] = True
        if node.spec.undo and node.tally.get("in_doubt"):
            run.tally["doubtful"] = True


def _inherit(tables: Tables, run: Run) -> None:
    """Format 1 kept the key of each step in doubt that a retry had yet to make. Format 2 refers to the step's node."""
    keys = run.tally.pop("doubts")
    inherited: dict[str, list[object]] = {}
    earlier = [run]
    while len(inherited) < len(keys) and (earlier := tables.load([earlier[0].tally.get("reset_from", "")])):
        for node in earlier[0].nodes.values():
            if keys.get(node.spec.name) == earlier[0].key_of(node):
                inherited.setdefault(node.spec.name, [earlier[0].id, node.seq])
    run.tally.update(inherited=inherited, doubtful=True)


def _hand_on(tables: Tables, run: Run, successor: Run | None) -> None:
    """A later run answers for a step in doubt if it has that step under the same key, and has not lost the doubt."""
    steps = {run.key_of(step): step for step, fate in _fates(run) if fate == "in_doubt"}
    while steps and successor:
        _restore_doubt(successor)
        to_come = {*successor.tally.get("doubts", ()), *successor.tally.get("inherited", ())}
        for heir in successor.nodes.values():
            step = steps.get(heir.tally.get("key", ""))
            if step and (heir.tally.get("in_doubt") or _succeeded(heir)):
                step.tally["resolution"] = "moved"
        steps = {key: step for key, step in steps.items() if step.spec.name in to_come}
        if successor.closed_at is None:
            for step in steps.values():
                step.tally["resolution"] = "moved"
        successor = tables.successors([successor]).get(successor.id) if steps else None


def _succeeded(step: Node) -> bool:
    return step.state == "succeeded" and not step.tally.get("timed_out")


def _fates(run: Run) -> Iterator[tuple[Node, str | None]]:
    undos = {node.spec.owner: node for node in run.nodes.values() if node.spec.role == "undo"}
    for step in run.nodes.values():
        if step.spec.role in ("step", "item") and "resolution" not in step.tally:
            yield step, _fate(step, undos.get(step.seq))


def _fate(step: Node, undo: Node | None) -> str | None:
    if step.spec.undo is None:
        return "standing" if step.tally.get("partial") else None
    if undo and undo.state == "succeeded":
        return "undone"
    if undo and undo.state != "skipped" and any(map(undo.tally.get, ("attempt", "in_doubt", "child"))):
        return "in_doubt"  # The undo began, and was neither finished nor skipped.
    if _succeeded(step):
        return "standing"
    return "in_doubt" if step.tally.get("in_doubt") else None


def _take_stock(run: Run, archived: bool) -> None:
    """Nobody can undo or dismiss a step of an archived run, so its doubt is not open. It is listed as standing."""
    names: dict[str, list[str]] = {"standing": [], "in_doubt": []}
    for step, fate in _fates(run):
        if fate == "undone" and step.tally.get("in_doubt"):
            step.tally["resolution"] = "undone"
        elif fate == "in_doubt":
            names["standing" if archived else "in_doubt"].append(step.spec.name)
        elif fate == "standing" and not (run.status in _DONE and _succeeded(step)):
            names["standing"].append(step.spec.name)
    run.tally.update({name: [len(steps), steps[:_MOST_NAMED]] for name, steps in names.items() if steps})
    run.in_doubt = len(names["in_doubt"]) or None


def _tell_parents(tables: Tables) -> None:
    """A child that has left steps behind makes its parent's step partial, and so on up the hierarchy."""
    runs = tables.runs.c
    unresolved = runs.tally.contains('"standing":[') | runs.in_doubt.is_not(None)
    wanted = sa.select(runs.id).where(runs.parent_run_id.is_not(None), runs.status.not_in(_DONE), unresolved)
    # The ids are all read first, because telling a parent adds it to what the query finds.
    ids = op.get_bind().scalars(wanted).all()
    for first in range(0, len(ids), BATCH):
        children = tables.load(ids[first : first + BATCH])
        while children:
            was_reset = tables.successors(children)
            children = [child for child in children if child.id not in was_reset]
            parents = {run.id: run for run in tables.load({child.parent_run_id or "" for child in children})}
            told = {}
            for child in children:
                with unless_damaged(child.id):
                    if (parent := parents.get(child.parent_run_id or "")) and _mark_partial(parent, child):
                        told[parent.id] = parent
            for parent in told.values():
                if parent.closed_at:
                    _take_stock(parent, tables.archived)
            tables.save(told.values())
            children = [run for run in told.values() if run.parent_run_id and run.status not in (*_DONE, "RUNNING")]


def _mark_partial(parent: Run, child: Run) -> bool:
    seq, waits, _ = child.tally["parent"]
    node = parent.nodes.get(seq)
    if not waits or node is None or node.tally.get("partial") or node.tally.get("child") != child.workflow_id:
        return False
    ended_by_child = node.state == "failed" or (node.state == "canceled" and child.status == "CANCELED")
    if not ended_by_child or node.tally["closed_at"] < child.closed_at:
        return False
    node.tally.update(partial=True, in_doubt=True)
    parent.tally["doubtful"] = True
    return True
