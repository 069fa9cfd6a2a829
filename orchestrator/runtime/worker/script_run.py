"""What `current()` gives in a script's own code."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from orchestrator.model.errors import DefinitionError


@dataclass(frozen=True, slots=True)
class ScriptRun:
    """It has only what is the same in every replay, and after a reset."""

    workflow: str
    workflow_id: str
    parent_workflow_id: str | None
    stored_context: str | None

    @property
    def context(self) -> Mapping[str, Any]:
        from orchestrator.authoring.run_context import load_context  # Pydantic is slow to import.

        return load_context(self.stored_context)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise DefinitionError(
            f"current().{name} works only inside a task or a side effect. A script has current().context, "
            "and the rest of its run in current_script()."
        )


deciding_run: ContextVar[ScriptRun] = ContextVar("deciding_run")
