import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text

from orchestrator import Orchestrator, SettingsError
from orchestrator.store.connections.database import Database
from orchestrator.store.migrations import schema
from orchestrator.store.tables import metadata


@pytest.fixture
def database(database_url):
    database = Database(database_url)
    yield database
    database.close()


def reflected(connection):
    """With what Alembic does not compare: primary keys, checks, collations and the conditions of indexes."""
    found = inspect(connection)

    def index(one):
        return one["name"], one["column_names"], one["unique"], *map(str, one.get("dialect_options", {}).values())

    return {
        table: (
            [(column["name"], repr(column["type"]), column["nullable"]) for column in found.get_columns(table)],
            found.get_pk_constraint(table)["constrained_columns"],
            sorted((check["name"], check["sqltext"]) for check in found.get_check_constraints(table)),
            sorted(map(index, found.get_indexes(table))),
        )
        for table in found.get_table_names()
        if table != schema.VERSION_TABLE
    }


def test_the_migrations_make_the_declared_schema(database):
    assert schema.upgrade(database) == (None, schema.REVISIONS[-1])
    with database.write() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        migrated = reflected(connection)
        metadata.drop_all(connection)
        metadata.create_all(connection)
        assert migrated.keys() == metadata.tables.keys()
        assert migrated == reflected(connection)


def test_a_second_upgrade_changes_nothing(database):
    schema.upgrade(database)
    assert schema.upgrade(database) == (schema.REVISIONS[-1], schema.REVISIONS[-1])


def test_a_newer_schema_is_refused_with_the_reason(database, database_url):
    with database.write() as connection:
        connection.execute(text(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'"))
    reason = r"schema 9999, from a newer orchestrator.*upgrade the package"
    with pytest.raises(SettingsError, match=reason):
        schema.upgrade(database)
    with Orchestrator(database_url=database_url) as engine, pytest.raises(SettingsError, match=reason):
        engine.run("any").row()
