"""How the transactor loads and saves a batch of runs, on our own connection or on somebody else's."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any, Self

from orchestrator.coordinator.batch import Batch
from orchestrator.model.state import Run
from orchestrator.store import locks
from orchestrator.store.access import Part
from orchestrator.store.connections.borrowed import Borrowed
from orchestrator.store.loading import SqlSource
from orchestrator.store.sql import Link
from orchestrator.store.writes import saving


class UnitOfWork:
    """The reads that one decision makes, and its save."""

    __slots__ = ("_link",)
    _link: Link

    def wait_briefly(self) -> None:
        locks.wait_briefly(self._link)

    def lock(self, run_ids: Collection[str], state_keys: Collection[str]) -> None:
        saving.lock(self._link, run_ids, state_keys)

    def source(self, cached: Callable[[str], Run | None] = lambda _: None, trusted: Collection[str] = ()) -> SqlSource:
        return SqlSource(self._link, cached, trusted)

    def save(self, batch: Batch, uploaded: Collection[str] = ()) -> None:
        """Raises `Stale`, and writes nothing, if something that the batch read has changed.

        It does so too if one of the large payloads that were `uploaded` for its commands is no longer stored.
        """
        saving.save(self._link, batch, uploaded)

    def check_after(self, error: Exception, batch: Batch) -> None:
        """Raises `Stale` if the decision may have failed only because what it read was out of date."""
        saving.check_after(error, self._link, batch)


class OwnWork(UnitOfWork):
    """It has one of our connections for the length of a `with` block. Every step comes this way."""

    __slots__ = ("_connecting",)

    def __init__(self, connecting: AbstractContextManager[Link]) -> None:
        self._connecting = connecting

    def __enter__(self) -> Self:
        self._link = self._connecting.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._connecting.__exit__(*error)


class JoinedWork(UnitOfWork):
    """It is a part of a transaction that somebody else commits."""

    __slots__ = ()
    _link: Borrowed

    def __init__(self, link: Borrowed) -> None:
        self._link = link

    def savepoint(self) -> AbstractContextManager[object]:
        return self._link.savepoint()


class Batches(Part):
    def begin(self, locking: bool) -> OwnWork:
        """Unless it is `locking`, it needs no transaction on PostgreSQL, where a save is one statement."""
        return OwnWork(self._access.database.direct(writes=True, locks=locking))

    def join(self, connection: object) -> JoinedWork:
        """Join the transaction of a connection that the store has given out, or that `accept` has returned."""
        return JoinedWork(self._access.database.adapt(connection))

    def accept(self, connection: object) -> object:
        """Refuses a caller's connection unless it reaches this store's very tables."""
        return self._access.database.borrow(connection)

    def locked_among(self, run_ids: Collection[str]) -> locks.Locked:
        return locks.find(self._access.database, run_ids)

    def still_locked(self, locked: locks.Locked) -> locks.Locked:
        return locks.still(self._access.database, locked)
