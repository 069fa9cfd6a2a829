"""Makes handlers note in the ledger what they really do, without the engine's help."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import iscoroutinefunction
from types import ModuleType

from orchestrator import Task, current
from tests.faults.checker import record_attempt, record_effect
from tests.support.ledger import record


def note_handlers(*modules: ModuleType) -> None:
    """Wrap the handler of each task that these modules hold."""
    tasks = {id(value): value for module in modules for value in vars(module).values() if isinstance(value, Task)}
    for task in tasks.values():
        if task.handler:
            task.handler = _noted(task.handler, task.transactional)


def _noted(handler, transactional):
    @wraps(handler)
    def plain(*arguments, **keywords):
        with _noting(transactional):
            return handler(*arguments, **keywords)

    @wraps(handler)
    async def awaited(*arguments, **keywords):
        with _noting(transactional):
            return await handler(*arguments, **keywords)

    return awaited if iscoroutinefunction(handler) else plain


@contextmanager
def _noting(transactional: bool) -> Iterator[None]:
    me, pid = current(), os.getpid()
    # Each worker leads a session, which the children of its pool share.
    record_attempt(worker=os.getsid(0), transactional=transactional)
    try:
        yield
    except BaseException as error:
        if os.getpid() == pid:  # A child that the handler forked leaves through here too.
            record("raised", run=me.run_id, seq=me.claim.seq, attempt=me.attempt, error=type(error).__name__)
        raise
    if not transactional:  # Such a task has its effect only when its outcome commits.
        record_effect()
