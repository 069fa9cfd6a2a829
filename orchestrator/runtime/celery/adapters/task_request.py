"""Gives an adopted Celery task the `self.request` of an attempt.

`Task.apply` is the public way to run a task in place. It would also retry the task at once, send the task signals and
store a result, all of which are the engine's business now.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def as_request(
    task: Any, id: str, args: tuple[Any, ...], kwargs: dict[str, Any], retries: int, own_rules: bool
) -> Iterator[None]:
    """Inside the block, `self.retry()` publishes nothing.

    With `own_rules` the request is eager, so Celery applies the task's retry rules and raises `Retry` with the delay.
    Otherwise it is a direct call, so Celery raises the error itself, and the step's policy decides.
    """
    task.push_request(
        id=id, args=args, kwargs=kwargs, retries=retries, is_eager=own_rules, called_directly=not own_rules
    )
    try:
        yield
    finally:
        task.pop_request()
