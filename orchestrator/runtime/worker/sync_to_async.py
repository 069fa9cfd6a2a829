"""Chooses the thread on which an attempt's `sync_to_async` calls run, which is where Django's async ORM does its work.

It needs asgiref, so it is imported only in a Django project.
"""

from collections.abc import Coroutine, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from typing import Any

from asgiref.sync import ThreadSensitiveContext


@contextmanager
def running_on(executor: Executor) -> Iterator[None]:
    """This is a plain block, because a plain function may return a coroutine too, as a decorator's wrapper does."""
    context: Any = ThreadSensitiveContext(executor=executor)
    _finish(context.__aenter__())
    try:
        yield
    finally:
        _finish(context.__aexit__(None, None, None))


def _finish(coroutine: Coroutine[Any, Any, Any]) -> None:
    """When it is given an executor, asgiref's context only sets variables, and never waits."""
    with suppress(StopIteration):
        coroutine.send(None)
        raise RuntimeError("This release of asgiref waits in ThreadSensitiveContext, which orchestrator cannot do.")
