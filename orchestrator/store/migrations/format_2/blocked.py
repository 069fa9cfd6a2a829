"""Why an open run is blocked. In format 2 that is the failure of an open node, or a node that the reaper set aside."""

import re

import msgspec
import sqlalchemy as sa
from alembic import op

from orchestrator.store.migrations.batches import in_batches
from orchestrator.store.migrations.format_2.stored import FINAL, ROOT, Node, Run, Tables, unless_damaged

_SET_ASIDE = re.compile(r"The engine cannot handle node (-?\d+), and tries again each minute: ")
_ERRORS_KEPT = 20


def find_set_aside(tables: Tables) -> None:
    """Format 1 named the node only in the text, and left the text there after the node had recovered."""
    runs, nodes = tables.runs, tables.nodes.c
    for batch in in_batches("Blocked runs", sa.select(runs.c.id, runs.c.blocked).where(runs.c.blocked.is_not(None))):
        for run in batch:
            if found := _SET_ASIDE.match(run.blocked):
                seq = int(found[1])
                state = op.get_bind().scalar(sa.select(nodes.state).where(nodes.run_id == run.id, nodes.seq == seq))
                mark = msgspec.json.encode({seq: [run.blocked, None]}).decode()
                change = {"blocked": None} if state in FINAL else {"set_aside": mark}
                op.execute(runs.update().where(runs.c.id == run.id).values(change))


def errors_of(node: Node) -> int:
    """Return how many attempts erred. Format 1 also counted each time that a blocked script was tried again."""
    counted: int = node.tally.get("failures", 0)
    errors = node.tally.get("errors", ())
    if node.spec.kind == "task" or len(errors) >= _ERRORS_KEPT:
        return counted
    return min(counted, sum(failure["type"] not in ("WorkerLost", "Fail") for _, _, failure in errors))


def convert(run: Run) -> None:
    """Convert an open run's reason for being blocked to format 2."""
    reasons = []
    for node in run.nodes.values():
        tally = node.tally
        if node.state in FINAL or "failure" not in tally or (node.spec.kind == "map" and node.state != "blocked"):
            continue
        if rechecks := tally.get("failures", 0) - errors_of(node):
            tally.update(failures=errors_of(node), rechecks=rechecks)
        # An operator's retry unblocked the run, and left the failure on the node.
        if node.state != "blocked" and (node.spec.role == "undo" or run.blocked is None):
            del tally["failure"]
        else:
            reasons.append(f"{tally['failure']['type']} in {node.spec.name}: {tally['failure']['message']}")
    if run.set_aside is None and run.blocked not in reasons:
        run.blocked = reasons[-1] if reasons else None


def distrust_inputs(tables: Tables) -> None:
    """Format 1 did not record whether a client had the code to check a run's input. A bad one still fails its run."""
    runs, nodes = tables.runs.c, tables.nodes
    unbegun = (
        sa.select(runs.id, nodes.c.spec)
        .join(nodes, (nodes.c.run_id == runs.id) & (nodes.c.seq == ROOT))
        .where(runs.status == "RUNNING", runs.parent_run_id.is_(None))
        .where(*(~runs.tally.contains(begun) for begun in ('"planned":true', '"script":{', '"continued_from":"')))
    )
    root = nodes.update().where(nodes.c.run_id == sa.bindparam("run", type_=sa.Text), nodes.c.seq == ROOT)
    for batch in in_batches("Runs that have not begun", unbegun):
        rows = []
        for run in batch:
            with unless_damaged(run.id):
                marked = {**msgspec.json.decode(run.spec), "unchecked": True}
                rows.append({"run": run.id, "spec": msgspec.json.encode(marked).decode()})
        if rows:
            op.get_bind().execute(root, rows)
