"""Archives and deletes closed hierarchies, if the settings ask for that."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.runtime.process import Runtime


def tick(runtime: "Runtime") -> bool:
    """Called by each reaper about once a minute. Returns True if there is more to do at once."""
    return False
