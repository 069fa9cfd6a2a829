"""Each revision of the store's schema has a migration here, so that `migrate --check` knows of it."""

from dataclasses import replace
from typing import Any

from django.core.management import CommandError
from django.db.migrations.operations.base import Operation

from orchestrator.model.errors import OrchestratorError


class UpgradeTables(Operation):
    """Makes or upgrades the engine's tables, in a transaction of the store's own. Routers have no say in where."""

    reduces_to_sql = False

    def state_forwards(self, app_label: str, state: Any) -> None:
        pass

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        from orchestrator.cli.commands.db import upgrade_with_progress
        from orchestrator.client.admin import Admin
        from orchestrator.client.engine import Orchestrator
        from orchestrator.django import conf, engine, under_test

        if schema_editor.connection.alias != engine.options.database or under_test.is_testing():
            return
        try:
            url = conf.database_url(schema_editor.connection)
            if url == "sqlite://":
                return
            # The project's own engine may be an eager one, which has its database in memory.
            with Orchestrator(__name__, database_url=url, celery_app=None) as plain:
                plain.settings = replace(engine.settings, database_url=url)
                upgrade_with_progress(plain)
                Admin(plain).check_database()  # This records the namespace, which no request should have to do.
        except OrchestratorError as error:
            raise CommandError(str(error)) from None

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        """Runs are never dropped."""

    def describe(self) -> str:
        return "Make or upgrade the tables of workflow runs"
