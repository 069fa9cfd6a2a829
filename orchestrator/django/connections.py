"""Renews the ORM's connections around each attempt, as Django does around each request."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from django.db import Error, connections

from orchestrator.client.middleware import Middleware
from orchestrator.runtime.worker import sync_to_async

if TYPE_CHECKING:
    from orchestrator.runtime.worker.context import Context

T = TypeVar("T")

ORM_THREADS = 16
"""All the async tasks of a process share these, so that a thousand tasks do not open a thousand connections."""


@contextmanager
def renewed(keep: bool = True) -> Iterator[None]:
    """Wrap work on this thread's connections. One that is already in a transaction is its owner's to renew."""
    owned = [one for one in connections.all(initialized_only=True) if one.in_atomic_block]
    _renew(owned)
    try:
        yield
    finally:
        _renew(owned, keep)


def _renew(owned: list[Any], keep: bool = True) -> None:
    for connection in connections.all(initialized_only=True):
        if connection not in owned:
            connection.queries_log.clear()
            with suppress(Error):
                if connection.in_atomic_block or not keep:
                    _drop(connection)
                else:
                    connection.close_if_unusable_or_obsolete()
    _check_before_use()


def _drop(connection: Any) -> None:
    connection.close()
    if connection.closed_in_transaction:  # Nothing will ever leave that block, so this object is of no more use.
        del connections[connection.alias]


def _check_before_use() -> None:
    """A request may fail on a connection that died while it was idle. An attempt must not, since it may be the last."""
    for settings in connections.settings.values():
        settings["CONN_HEALTH_CHECKS"] = True
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.health_check_enabled, connection.health_check_done = True, False


class _OrmThread:
    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(1, "orchestrator-orm")
        self.attempts: set[_OrmCalls] = set()
        self.is_used = False


def _new_threads() -> list[_OrmThread]:
    """Each starts when it is first needed."""
    return [_OrmThread() for _ in range(ORM_THREADS)]


class _OrmCalls(Executor):
    """Takes one async attempt's `sync_to_async` calls to one thread. An attempt that makes none takes no thread."""

    def __init__(self, threads: list[_OrmThread]) -> None:
        self._threads = threads
        self._thread: _OrmThread | None = None

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if self._thread is None:
            self._thread = min(self._threads, key=lambda thread: len(thread.attempts))
            self._renew(self._thread)
            self._thread.attempts.add(self)
            self._thread.is_used = True
        return self._thread.executor.submit(fn, *args, **kwargs)

    def end(self) -> None:
        if self._thread:
            self._thread.attempts.discard(self)
            self._renew(self._thread)

    @staticmethod
    def _renew(thread: _OrmThread) -> None:
        """While other attempts use the thread, only a dead connection is closed, since they may have cursors open."""
        with suppress(RuntimeError):  # The process is ending.
            thread.executor.submit(_check_before_use) if thread.attempts else thread.executor.submit(_renew, [])


class RenewConnections(Middleware):
    def __init__(self) -> None:
        self._threads = _new_threads()

    def attempt(self, attempt: "Context", /) -> Iterator[None]:
        if attempt.transaction:  # The lender has done all this, outside the transaction.
            yield
            return
        calls = _OrmCalls(self._threads)
        try:
            # A plain attempt with a timeout or a heartbeat has a thread of its own, which ends with it.
            with renewed(keep=not (attempt.claim.timeout or attempt.claim.heartbeat)), sync_to_async.running_on(calls):
                yield
        finally:
            calls.end()

    def close(self) -> None:
        for thread in self.forget_threads():
            if thread.is_used:
                with suppress(RuntimeError):  # The process is ending.
                    thread.executor.submit(connections.close_all)
            thread.executor.shutdown(wait=False)

    def forget_threads(self) -> list[_OrmThread]:
        threads, self._threads = self._threads, _new_threads()
        return threads
