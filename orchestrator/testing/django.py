"""What a sandbox needs in a Django project. It is imported only if Django has been set up."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.db import connections

from orchestrator.client.core import EngineCore
from orchestrator.client.middleware import Middleware
from orchestrator.runtime.worker import sync_to_async

if TYPE_CHECKING:
    from orchestrator.runtime.worker.context import Context
    from orchestrator.store.lending import Lender


def project_engine() -> EngineCore | None:
    return getattr(apps.app_configs.get("orchestrator"), "engine", None)


class ShareConnections(Middleware):
    """Lends the test's connections to attempts on other threads, because its rows are in a transaction of theirs."""

    def __init__(self) -> None:
        self.connections: list[Any] = list(connections.all())
        self._shared_with_thread = ExitStack()
        self._orm_thread = self._new_thread()

    def _share(self, undo: ExitStack) -> None:
        own = {one.alias: one for one in connections.all(initialized_only=True)}
        for connection in self.connections:
            here = own.get(connection.alias)
            if here is None or (here is not connection and here.connection is None):
                connection.inc_thread_sharing()
                undo.callback(connection.dec_thread_sharing)
                connections[connection.alias] = connection
                undo.callback(connections.__delitem__, connection.alias)

    @contextmanager
    def shared(self) -> Iterator[None]:
        with ExitStack() as undo:
            self._share(undo)
            yield

    def attempt(self, attempt: "Context", /) -> Iterator[None]:
        with self.shared(), sync_to_async.running_on(self._orm_thread):
            yield

    def _new_thread(self) -> ThreadPoolExecutor:
        """It starts when async code first uses the ORM."""
        return ThreadPoolExecutor(1, "orchestrator-orm", self._share, (self._shared_with_thread,))

    def close(self) -> None:
        thread, self._orm_thread = self._orm_thread, self._new_thread()
        with suppress(RuntimeError):  # The process is ending.
            thread.submit(self._shared_with_thread.close)
        thread.shutdown()


class SharingLender:
    """A transactional task's transaction begins outside the middleware, so it needs the test's connections sooner."""

    def __init__(self, lender: "Lender", sharing: ShareConnections) -> None:
        self._lender, self._sharing = lender, sharing

    @contextmanager
    def transaction(self, keep: bool = True) -> Iterator[Any]:
        with self._sharing.shared(), self._lender.transaction(keep) as connection:
            yield connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lender, name)
