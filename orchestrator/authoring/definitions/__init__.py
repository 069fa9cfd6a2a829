"""Tasks and workflows: the objects that @task, @graph and @script make."""

from orchestrator.authoring.definitions.declared import Declared
from orchestrator.authoring.definitions.tasks import Task
from orchestrator.authoring.definitions.workflows import Graph, Script, Steps, Workflow

__all__ = ["Declared", "Graph", "Script", "Steps", "Task", "Workflow"]
