"""Format 2, of release 0.2.0.

To add a change, write a function and list it in `upgrade`. A new column goes last, in a table and in its archived twin.
"""

import re

import sqlalchemy as sa
from alembic import op

from orchestrator.store.migrations.batches import in_batches

revision = "0002"
down_revision = "0001"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
RUNS = ("orchestrator_runs", "orchestrator_archived_runs")


def upgrade() -> None:
    _shut_out_format_1()
    _add_open_doubt()
    _add_set_aside()
    _add_rate_waiters()
    _add_outbox_errors()


def _shut_out_format_1() -> None:
    """A 0.1.0 process checks the schema only once, and would drop the fields that it does not know from a run.

    It names this column whenever it loads or saves a run. So one that outlives the upgrade fails, and harms nothing.
    """
    for table in RUNS:
        op.alter_column(table, "riding_due", new_column_name="riding_until")


def _add_open_doubt() -> None:
    for table in RUNS:
        op.add_column(table, sa.Column("in_doubt", sa.Integer()))
    _partial_index("orchestrator_runs_in_doubt", "orchestrator_runs", ["started_at"], "in_doubt IS NOT NULL")


def _add_set_aside() -> None:
    for table in RUNS:
        op.add_column(table, sa.Column("set_aside", sa.Integer()))
    runs = sa.table("orchestrator_runs", *map(sa.column, ("id", "blocked", "set_aside")))
    reason = re.compile(r"The engine cannot handle node (-?\d+), and tries again each minute: ")
    for batch in in_batches("Blocked runs", sa.select(runs.c.id, runs.c.blocked).where(runs.c.blocked.is_not(None))):
        for run in batch:
            if found := reason.match(run.blocked):
                op.execute(runs.update().where(runs.c.id == run.id).values(set_aside=int(found[1])))


def _add_rate_waiters() -> None:
    op.create_table(
        "orchestrator_rate_waiters",
        sa.Column("run_id", NAME, primary_key=True),
        sa.Column("seq", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
    )
    op.create_index("orchestrator_rate_waiters_order", "orchestrator_rate_waiters", ["key", "rank", "since"])


def _add_outbox_errors() -> None:
    op.add_column("orchestrator_outbox", sa.Column("error", sa.Text()))
    op.drop_index("orchestrator_outbox_due", "orchestrator_outbox")
    _partial_index("orchestrator_outbox_due", "orchestrator_outbox", ["due", "id"], "error IS NULL")
    _partial_index("orchestrator_outbox_waiting", "orchestrator_outbox", ["error", "due"], "error IS NOT NULL")


def _partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, postgresql_where=sa.text(where), sqlite_where=sa.text(where))
