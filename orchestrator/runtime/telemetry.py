"""Metrics and traces."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from orchestrator.coordinator.batch import Batch
from orchestrator.model.commands import Attempt

if TYPE_CHECKING:
    from orchestrator.runtime.process import Runtime

_NOTHING = nullcontext()


def trace_parent() -> str | None:
    """The caller's W3C traceparent, which a new run stores and hands to its attempts and children."""
    return None


def attempt(claim: Attempt) -> AbstractContextManager[object]:
    """Surrounds each call of a handler."""
    return _NOTHING


class Meter:
    """Counts what this process commits."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime

    def committed(self, batch: Batch) -> None:
        """Called after each commit. `run.news` has the events of each run in `batch.touched`."""

    def close(self) -> None:
        """Called as the runtime closes, while the database can still be used."""
