"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "orchestrator_archived_history",
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("last", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("at", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("events", sa.Text(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "last"),
    )
    op.create_table(
        "orchestrator_archived_nodes",
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("seq", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("spec", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("state", NAME, autoincrement=False, nullable=False),
        sa.Column("lane", NAME, autoincrement=False, nullable=True),
        sa.Column("due", sa.BigInteger(), autoincrement=False, nullable=True),
        sa.Column("slot", NAME, autoincrement=False, nullable=True),
        sa.Column("output", sa.Text(), autoincrement=False, nullable=True),
        sa.Column("tally", sa.Text(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "seq"),
    )
    op.create_table(
        "orchestrator_archived_runs",
        sa.Column("id", NAME, autoincrement=False, nullable=False),
        sa.Column("workflow_id", NAME, autoincrement=False, nullable=False),
        sa.Column("generation", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("workflow", NAME, autoincrement=False, nullable=False),
        sa.Column("queue", NAME, autoincrement=False, nullable=False),
        sa.Column("status", NAME, autoincrement=False, nullable=False),
        sa.Column("started_at", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("root_workflow_id", NAME, autoincrement=False, nullable=False),
        sa.Column("parent_workflow_id", NAME, autoincrement=False, nullable=True),
        sa.Column("key", NAME, autoincrement=False, nullable=True),
        sa.Column("parent_run_id", NAME, autoincrement=False, nullable=True),
        sa.Column("closed_at", sa.BigInteger(), autoincrement=False, nullable=True),
        sa.Column("result", sa.Text(), autoincrement=False, nullable=True),
        sa.Column("blocked", sa.Text(), autoincrement=False, nullable=True),
        sa.Column("events", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("version", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("tally", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("riding", sa.Text(), autoincrement=False, nullable=True),
        sa.Column("riding_due", sa.BigInteger(), autoincrement=False, nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("orchestrator_archived_runs_closed", "orchestrator_archived_runs", ["closed_at"])
    op.create_index(
        "orchestrator_archived_runs_generation", "orchestrator_archived_runs", ["workflow_id", "generation"]
    )
    op.create_index(
        "orchestrator_archived_runs_parent_run",
        "orchestrator_archived_runs",
        ["parent_run_id", "started_at"],
        postgresql_where=sa.text("parent_run_id IS NOT NULL"),
        sqlite_where=sa.text("parent_run_id IS NOT NULL"),
    )
    op.create_table(
        "orchestrator_archived_signals",
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("name", NAME, autoincrement=False, nullable=False),
        sa.Column("seq", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("workflow_id", NAME, autoincrement=False, nullable=False),
        sa.Column("payload", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("key", NAME, autoincrement=False, nullable=True),
        sa.Column("at", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("event", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("consumer", sa.Integer(), autoincrement=False, nullable=True),
        sa.Column("turn", sa.Integer(), autoincrement=False, nullable=True),
        sa.Column("reply", sa.Text(), autoincrement=False, nullable=True),
        sa.PrimaryKeyConstraint("run_id", "name", "seq"),
    )
    op.create_index(
        "orchestrator_archived_signals_key",
        "orchestrator_archived_signals",
        ["workflow_id", "key"],
        postgresql_where=sa.text("key IS NOT NULL"),
        sqlite_where=sa.text("key IS NOT NULL"),
    )
    op.create_table(
        "orchestrator_archived_tags",
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("name", NAME, autoincrement=False, nullable=False),
        sa.Column("text", NAME, autoincrement=False, nullable=False),
        sa.Column("number", sa.Double(), autoincrement=False, nullable=True),
        sa.PrimaryKeyConstraint("run_id", "name"),
    )
    op.create_table(
        "orchestrator_cells",
        sa.Column("key", NAME, autoincrement=False, nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("needed_until", sa.BigInteger(), nullable=False),
        sa.Column("tally", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("orchestrator_cells_needed", "orchestrator_cells", ["needed_until"])
    op.create_table(
        "orchestrator_counters",
        sa.Column("metric", NAME, autoincrement=False, nullable=False),
        sa.Column("labels", NAME, autoincrement=False, nullable=False),
        sa.Column("value", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("metric", "labels"),
    )
    op.create_table(
        "orchestrator_definitions",
        sa.Column("name", NAME, autoincrement=False, nullable=False),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "orchestrator_history",
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("last", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("events", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "last"),
    )
    op.create_table(
        "orchestrator_nodes",
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("seq", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("spec", sa.Text(), nullable=False),
        sa.Column("state", NAME, nullable=False),
        sa.Column("lane", NAME, nullable=True),
        sa.Column("due", sa.BigInteger(), nullable=True),
        sa.Column("slot", NAME, nullable=True),
        sa.Column("output", sa.Text(), nullable=True),
        sa.Column("tally", sa.Text(), nullable=False),
        sa.CheckConstraint(
            "lane IS NOT NULL OR state NOT IN ('ready', 'running', 'backoff')", name="orchestrator_nodes_watched"
        ),
        sa.CheckConstraint("(lane IS NULL) = (due IS NULL)", name="orchestrator_nodes_due"),
        sa.PrimaryKeyConstraint("run_id", "seq"),
    )
    op.create_index(
        "orchestrator_nodes_lane",
        "orchestrator_nodes",
        ["lane", "due"],
        postgresql_where=sa.text("lane IS NOT NULL"),
        sqlite_where=sa.text("lane IS NOT NULL"),
    )
    op.create_index(
        "orchestrator_nodes_slot",
        "orchestrator_nodes",
        ["slot"],
        postgresql_where=sa.text("slot IS NOT NULL"),
        sqlite_where=sa.text("slot IS NOT NULL"),
    )
    op.create_table(
        "orchestrator_outbox",
        sa.Column("id", NAME, autoincrement=False, nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("orchestrator_outbox_due", "orchestrator_outbox", ["due", "id"])
    op.create_table(
        "orchestrator_processes",
        sa.Column("id", NAME, autoincrement=False, nullable=False),
        sa.Column("seen_at", sa.BigInteger(), nullable=False),
        sa.Column("presence", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "orchestrator_runs",
        sa.Column("id", NAME, autoincrement=False, nullable=False),
        sa.Column("workflow_id", NAME, nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("workflow", NAME, nullable=False),
        sa.Column("queue", NAME, nullable=False),
        sa.Column("status", NAME, nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("root_workflow_id", NAME, nullable=False),
        sa.Column("parent_workflow_id", NAME, nullable=True),
        sa.Column("key", NAME, nullable=True),
        sa.Column("parent_run_id", NAME, nullable=True),
        sa.Column("closed_at", sa.BigInteger(), nullable=True),
        sa.Column("result", sa.Text(), nullable=True),
        sa.Column("blocked", sa.Text(), nullable=True),
        sa.Column("events", sa.Integer(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("tally", sa.Text(), nullable=False),
        sa.Column("riding", sa.Text(), nullable=True),
        sa.Column("riding_due", sa.BigInteger(), nullable=True),
        sa.CheckConstraint(
            "(closed_at IS NULL) = (status IN ('RUNNING', 'RESERVED'))", name="orchestrator_runs_closed_at"
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "orchestrator_runs_blocked",
        "orchestrator_runs",
        ["started_at"],
        postgresql_where=sa.text("blocked IS NOT NULL"),
        sqlite_where=sa.text("blocked IS NOT NULL"),
    )
    op.create_index(
        "orchestrator_runs_closed",
        "orchestrator_runs",
        ["closed_at"],
        postgresql_where=sa.text("closed_at IS NOT NULL"),
        sqlite_where=sa.text("closed_at IS NOT NULL"),
    )
    op.create_index("orchestrator_runs_generation", "orchestrator_runs", ["workflow_id", "generation"], unique=True)
    op.create_index(
        "orchestrator_runs_parent",
        "orchestrator_runs",
        ["parent_workflow_id"],
        postgresql_where=sa.text("parent_workflow_id IS NOT NULL"),
        sqlite_where=sa.text("parent_workflow_id IS NOT NULL"),
    )
    op.create_index(
        "orchestrator_runs_parent_run",
        "orchestrator_runs",
        ["parent_run_id", "started_at"],
        postgresql_where=sa.text("parent_run_id IS NOT NULL"),
        sqlite_where=sa.text("parent_run_id IS NOT NULL"),
    )
    op.create_index(
        "orchestrator_runs_riding",
        "orchestrator_runs",
        ["riding_due"],
        postgresql_where=sa.text("riding_due IS NOT NULL"),
        sqlite_where=sa.text("riding_due IS NOT NULL"),
    )
    op.create_index(
        "orchestrator_runs_root",
        "orchestrator_runs",
        ["root_workflow_id"],
        postgresql_where=sa.text("parent_workflow_id IS NOT NULL"),
        sqlite_where=sa.text("parent_workflow_id IS NOT NULL"),
    )
    op.create_index("orchestrator_runs_started", "orchestrator_runs", ["started_at"])
    op.create_index(
        "orchestrator_runs_status",
        "orchestrator_runs",
        ["status", "started_at"],
        postgresql_where=sa.text("status <> 'COMPLETED'"),
        sqlite_where=sa.text("status <> 'COMPLETED'"),
    )
    op.create_index("orchestrator_runs_workflow", "orchestrator_runs", ["workflow", "started_at"])
    op.create_table(
        "orchestrator_schedules",
        sa.Column("name", NAME, autoincrement=False, nullable=False),
        sa.Column("spec", sa.Text(), nullable=False),
        sa.Column("tally", sa.Text(), nullable=False),
        sa.Column("state", NAME, nullable=False),
        sa.Column("module", NAME, nullable=True),
        sa.Column("due", sa.BigInteger(), nullable=True),
        sa.Column("waits_for", NAME, nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_index(
        "orchestrator_schedules_due",
        "orchestrator_schedules",
        ["due"],
        postgresql_where=sa.text("due IS NOT NULL"),
        sqlite_where=sa.text("due IS NOT NULL"),
    )
    op.create_index(
        "orchestrator_schedules_waiting",
        "orchestrator_schedules",
        ["waits_for"],
        postgresql_where=sa.text("waits_for IS NOT NULL"),
        sqlite_where=sa.text("waits_for IS NOT NULL"),
    )
    op.create_table(
        "orchestrator_signals",
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("name", NAME, autoincrement=False, nullable=False),
        sa.Column("seq", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("workflow_id", NAME, nullable=False),
        sa.Column("payload", sa.Text(), nullable=False),
        sa.Column("key", NAME, nullable=True),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("event", sa.Integer(), nullable=False),
        sa.Column("consumer", sa.Integer(), nullable=True),
        sa.Column("turn", sa.Integer(), nullable=True),
        sa.Column("reply", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("run_id", "name", "seq"),
    )
    op.create_index(
        "orchestrator_signals_key",
        "orchestrator_signals",
        ["workflow_id", "key"],
        postgresql_where=sa.text("key IS NOT NULL"),
        sqlite_where=sa.text("key IS NOT NULL"),
    )
    op.create_table(
        "orchestrator_tags",
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("name", NAME, autoincrement=False, nullable=False),
        sa.Column("text", NAME, nullable=False),
        sa.Column("number", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("run_id", "name"),
    )
    op.create_index(
        "orchestrator_tags_number",
        "orchestrator_tags",
        ["name", "number"],
        postgresql_where=sa.text("number IS NOT NULL"),
        sqlite_where=sa.text("number IS NOT NULL"),
    )
    op.create_index("orchestrator_tags_text", "orchestrator_tags", ["name", "text"])
    op.create_table(
        "orchestrator_urgent",
        sa.Column("run_id", NAME, autoincrement=False, nullable=False),
        sa.Column("seq", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("queue", NAME, nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "seq"),
    )
    op.create_index("orchestrator_urgent_order", "orchestrator_urgent", ["rank", "since"])
    if op.get_bind().dialect.name == "postgresql":
        # Room on each page lets a run's frequent updates skip its indexes.
        op.execute("ALTER TABLE orchestrator_runs SET (fillfactor = 45)")
        # A node's row is twice as long once it has run. If it stays on its page, only the change goes to the WAL.
        op.execute("ALTER TABLE orchestrator_nodes SET (fillfactor = 50)")
        # Each finished node leaves dead entries at the head of its lane, however large the table is.
        op.execute(
            "ALTER TABLE orchestrator_nodes SET "
            "(autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 100000)"
        )
