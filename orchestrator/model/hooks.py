"""Hooks as they are stored: the tasks that are to run when something becomes of a run."""

from enum import StrEnum

from msgspec import Struct

from orchestrator.model.failure import Failure
from orchestrator.model.spec import TaskSpec
from orchestrator.model.state import Run

HOOK_TAG = "hookFor"  # A hook's run has this tag, with the workflow id of the run that it is told about.


class Change(StrEnum):
    CLOSED = "closed"
    BLOCKED = "blocked"
    IN_DOUBT = "in_doubt"


class HookSpec(Struct, frozen=True, omit_defaults=True):
    """Workers record it, so that a process without the code starts the hook too."""

    task: TaskSpec
    parameter: str  # The task gets the event under this name.
    on: tuple[str, ...]  # These are final statuses, "blocked" and "in_doubt".
    workflows: tuple[str, ...] = ()  # With none, it is for every workflow.
    children: bool = True
    modules: tuple[str, ...] = ()  # A worker finds the hook by loading one of these.
    declared_at: int = 0

    @property
    def name(self) -> str:
        return self.task.action


class Happening(Struct, frozen=True, gc=False):
    """A change of a run that hooks may be waiting for."""

    run: Run
    change: Change
    failure: Failure | None = None
