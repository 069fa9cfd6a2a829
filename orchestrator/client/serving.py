"""What a server needs beside the verbs: news of changes, the engine's time, new ids, and a span for each request."""

import threading
from contextlib import AbstractContextManager

from orchestrator.client.engine import Orchestrator
from orchestrator.runtime.clock import new_id
from orchestrator.runtime.observability.tracing import fail as fail_span
from orchestrator.runtime.observability.tracing import request as request_span

__all__ = ["changes", "fail_span", "new_id", "now", "request_span", "wait_closed"]


def changes(engine: Orchestrator, run_id: str | None = None) -> AbstractContextManager[threading.Event]:
    """An event that is set whenever the run may have changed. Without a `run_id`, any run's change sets it."""
    return engine.runtime.watcher.following(run_id)


def wait_closed(engine: Orchestrator, run_id: str, seconds: float) -> bool:
    """Whether this very run closed in time. Unlike `RunHandle.wait`, it does not read a run that is still open."""
    return engine.runtime.wait_closed(run_id, seconds) is not None


def now(engine: Orchestrator) -> int:
    """The time in microseconds, by the clock that judges leases and timers."""
    return engine.runtime.clock.now()
