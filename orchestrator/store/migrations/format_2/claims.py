"""Moves each claim that format 1 stored on its run's row, while its node still said pending, to that node."""

import msgspec
import sqlalchemy as sa
from alembic import op

from orchestrator.store.migrations.batches import in_batches
from orchestrator.store.migrations.format_2.stored import unless_damaged


def move_to_nodes(prefix: str) -> None:
    """The prefix is that of the live tables, or of the archive."""
    runs = sa.table(f"{prefix}runs", sa.column("id"), sa.column("riding")).c
    nodes = sa.table(f"{prefix}nodes", *map(sa.column, ("run_id", "seq", "state", "lane", "due", "tally")))
    run_id, seq = sa.bindparam("run", type_=sa.Text), sa.bindparam("node", type_=sa.Integer)
    claimed = nodes.update().where(nodes.c.run_id == run_id, nodes.c.seq == seq)
    for batch in in_batches("Running steps", sa.select(runs.id, runs.riding).where(runs.riding.is_not(None))):
        rows = []
        for run in batch:
            with unless_damaged(run.id):
                node, due, tally = msgspec.json.decode(run.riding, type=tuple[int, int, msgspec.Raw])
                claim = {"state": "running", "lane": "lease", "due": due, "tally": bytes(tally).decode()}
                rows.append({"run": run.id, "node": node, **claim})
        if rows:
            op.get_bind().execute(claimed, rows)
