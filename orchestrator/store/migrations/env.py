"""Alembic runs this on the connection that `schema.upgrade` gives it, inside that transaction."""

from alembic import context

from orchestrator.store.migrations.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
