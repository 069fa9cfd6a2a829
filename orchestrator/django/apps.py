"""Loads the project's workflows once Django has loaded its models."""

from typing import TYPE_CHECKING

from django.apps import AppConfig
from django.core import checks

if TYPE_CHECKING:
    from orchestrator.django.project import ProjectEngine


class OrchestratorConfig(AppConfig):
    name = "orchestrator.django"
    label = "orchestrator"
    engine: "ProjectEngine"
    """The test kit finds the project's engine here."""

    def ready(self) -> None:
        from orchestrator.django import conf, engine

        self.engine = engine
        engine.load_project()
        checks.register(conf.check, "orchestrator")
