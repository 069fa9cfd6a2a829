"""Runs a transactional task in an `atomic()` block, so that its ORM writes commit with its outcome."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from django.db import Error, connections, transaction

from orchestrator.django.connections import renewed
from orchestrator.runtime.worker import sync_to_async
from orchestrator.store.store import Store

log = logging.getLogger("orchestrator.errors")


class AtomicLender:
    def __init__(self, alias: str, store: Store, is_apart: bool) -> None:
        """A store that `is_apart`, as a test's is, has another database than the ORM."""
        self._alias, self._store, self._is_apart = alias, store, is_apart
        self._outcomes: dict[Any, ExitStack] = {}

    @contextmanager
    def transaction(self, keep: bool = True) -> Iterator[Any]:
        committed: list[bool] = []
        with nullcontext() if self._is_apart else renewed(keep):
            connection: Any = connections[self._alias]
            try:
                with transaction.atomic(self._alias), ExitStack() as self._outcomes[connection]:
                    if len(connection.atomic_blocks) == 1:
                        connection.on_commit(lambda: committed.append(True))
                    with _lent_to_async_code(connection):
                        yield connection
            except Exception as error:
                if not committed:
                    if outage := self._store.lending.explain(_original(error), connection.Database.Error):
                        raise outage from None
                    raise
                message = "An on_commit callback of a transactional task raised %s, after the commit."
                log.error(message, type(error).__name__, exc_info=not self._store.vault.keyring)
            finally:
                self._outcomes.pop(connection, None)

    def link(self, connection: Any) -> object:
        # If the handler has swallowed a database error, Django would roll back without a word.
        connection.validate_no_broken_transaction()
        if not self._is_apart:
            return connection.connection
        connection.check_constraints()  # The outcome commits first here, so nothing may be left to fail later.
        return self._outcomes[connection].enter_context(self._store.lending.transaction())

    def is_own_outage(self, connection: Any, error: BaseException) -> bool:
        is_outage = self._store.lending.explain(_original(error), connection.Database.Error) is not None
        return is_outage and (connection.closed_in_transaction or not connection.is_usable())

    def why_refused(self, error: Exception) -> str | None:
        driver_error = connections[self._alias].Database.Error  # type: ignore[attr-defined]
        return self._store.lending.why_refused(_original(error), driver_error)


@contextmanager
def _lent_to_async_code(connection: Any) -> Iterator[None]:
    """The async ORM works on another thread. Its last call, even a canceled one, ends before the transaction."""
    thread = ThreadPoolExecutor(1, "orchestrator-orm", connections.__setitem__, (connection.alias, connection))
    connection.inc_thread_sharing()
    try:
        with thread, sync_to_async.running_on(thread):
            yield
    finally:
        connection.dec_thread_sharing()


def _original(error: BaseException) -> BaseException:
    """Return the driver's error, if this is Django's copy of one."""
    return error.__cause__ or error if isinstance(error, Error) else error
