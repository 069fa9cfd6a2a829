"""Starts the runs that schedules call for."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.runtime.process import Runtime


def declare(runtime: "Runtime") -> None:
    """Called as a worker starts, and in eager mode: record the schedules in `runtime.registry.modules`."""


def tick(runtime: "Runtime") -> bool:
    """Called by each reaper about once a second, and in eager mode. Returns True if there is more to do at once."""
    return False
