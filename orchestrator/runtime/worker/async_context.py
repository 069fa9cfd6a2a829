"""The context of an attempt that holds no thread."""

from collections.abc import Callable
from concurrent.futures import Future

from orchestrator.model.commands import Outcome
from orchestrator.runtime.worker.context import Context

Ending = Callable[[], Outcome]
"""It turns what a coroutine has come to into an outcome. That runs user code, so it is called off the event loop."""


class AsyncContext(Context):
    __slots__ = ("checked_at", "ended", "events_seen")

    is_async = True
    checked_at: float  # Its claim was granted, or last sent for renewal, at this monotonic time.
    events_seen: int  # Its run had so many events when the worker last looked.
    ended: Future[Ending]  # It is there once the coroutine is launched, and is canceled if that never begins.
