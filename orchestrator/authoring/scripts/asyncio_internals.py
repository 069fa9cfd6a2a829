"""What a script's event loop needs from the private parts of asyncio and anyio.

A loop that runs for a moment on any thread, even inside another loop's task, has no public way to become the running
one. Nor does a loop hear why a task or a future is made, so it looks at who is calling.
"""

import asyncio
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

_TASKS: Any = asyncio.tasks
_ORDERLESS = ("as_completed", "_AsCompletedIterator.__init__")


def enter(loop: asyncio.AbstractEventLoop, finalizer: Callable[[Any], None]) -> Callable[[], None]:
    """Make the loop this thread's running one. Returns the call that puts everything back."""
    outer, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
    task = outer and asyncio.current_task(outer)
    if task:
        _TASKS._leave_task(outer, task)
    asyncio._set_running_loop(loop)
    sys.set_asyncgen_hooks(None, finalizer)

    def leave() -> None:
        sys.set_asyncgen_hooks(*hooks)
        asyncio._set_running_loop(outer)
        if task:
            _TASKS._enter_task(outer, task)

    return leave


def is_running(loop: asyncio.AbstractEventLoop) -> bool:
    return asyncio._get_running_loop() is loop


def unretrieved(task: "asyncio.Task[Any]") -> BaseException | None:
    """Return the task's error if nothing has looked at it, without counting as a look."""
    return task._exception if task._log_traceback else None


def silence(task: "asyncio.Task[Any]") -> None:
    """Keep asyncio from complaining if the task is collected before it is done."""
    task._log_destroy_pending = False  # type: ignore[attr-defined]


def is_sleep(callback: object) -> bool:
    return callback is asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]


def purpose(frame: FrameType) -> tuple[str, Any]:
    """Return why asyncio makes a task from this frame: for "shield", or for "as_completed" of these awaitables."""
    found: FrameType | None = frame
    while found and found.f_globals is vars(_TASKS):
        name = found.f_code.co_qualname
        if name == "shield":
            return name, None
        if name in _ORDERLESS:
            return "as_completed", found.f_locals["fs" if name == "as_completed" else "aws"]
        found = found.f_back
    return "", None


def is_anyio_cancel(callback: object) -> bool:
    """A canceled scope of anyio's schedules this on every pass of the loop, until its tasks have left it."""
    return getattr(callback, "__qualname__", "") == "CancelScope._deliver_cancellation"


def is_for_a_thread(frame: FrameType) -> bool:
    """Return whether this frame makes the future of a call that anyio is about to give to a thread."""
    return frame.f_code.co_name in ("submit", "run_sync_in_worker_thread") and (
        frame.f_globals["__name__"] == "anyio._backends._asyncio"
    )
