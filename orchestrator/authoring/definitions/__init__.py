"""Tasks and workflows: the objects that @task, @graph and @script make.

They may use the steps and graphs below them, and know nothing of the registry or of an engine.
"""

from orchestrator.authoring.definitions.declared import Declared
from orchestrator.authoring.definitions.hooks import Hook
from orchestrator.authoring.definitions.tasks import Task
from orchestrator.authoring.definitions.workflows import Graph, Script, Steps, Workflow

__all__ = ["Declared", "Graph", "Hook", "Script", "Steps", "Task", "Workflow"]
