"""The transactions that transactional tasks write in, and what their errors mean."""

from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from orchestrator.model.errors import OrchestratorError
from orchestrator.store.access import Part
from orchestrator.store.connections import errors
from orchestrator.store.connections.errors import code_of, is_outage

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

_SERIALIZATION_FAILURE = "40001"
_CONFLICT_REMEDY = (
    "Above READ COMMITTED, this happens whenever something else changes the same run during the task. "
    "Under SERIALIZABLE, transactional tasks that overlap can also conflict with each other. "
    "Give the task more attempts, or let it run under READ COMMITTED."
)


class Lender(Protocol):
    """Where transactional tasks get their transactions: from the store, or from an application's framework."""

    def transaction(self, keep: bool = True) -> AbstractContextManager[Any]:
        """Give the handler's connection, and commit if the block ends without an error. An outage is `Unavailable`.

        Unless it may `keep` it, the thread is about to end and must be left with no connection.
        """

    def link(self, connection: Any) -> object:
        """Return what the transactor stores the outcome through, once the handler has succeeded."""

    def is_own_outage(self, connection: Any, error: BaseException) -> bool: ...

    def why_refused(self, error: Exception) -> str | None: ...


class AsyncLender(Protocol):
    """Gives async tasks transactions of their own, on PostgreSQL."""

    def transaction(self) -> AbstractAsyncContextManager["AsyncConnection"]: ...

    def close(self) -> None: ...


class AsyncViewer(Protocol):
    """Lets an async task write in a transaction that a thread holds, on SQLite."""

    def of(self, writer: Connection) -> AbstractAsyncContextManager["AsyncConnection"]: ...


class Lending(Part):
    def transaction(self, keep: bool = True) -> AbstractContextManager[Connection]:
        """It commits if the block ends without an error. The code in the block may not commit or roll back."""
        return self._access.database.lend()

    def link(self, connection: Connection) -> object:
        return connection

    def explain(self, error: BaseException, driver_error: type[Exception]) -> OrchestratorError | None:
        """Return the outage that a driver's own error means, by the rule of `transaction`. None if it means none."""
        database, wrapped = self._access.database, _wrapped(error, driver_error)
        if isinstance(wrapped, DBAPIError) and (database.is_sqlite or is_outage(wrapped)):
            return errors.explain(wrapped, str(database), starting=False)
        return None

    def is_own_outage(self, connection: Connection, error: BaseException) -> bool:
        """A handler may use other databases too, and their outages are its own errors."""
        if not is_outage(error):
            return False
        try:
            connection.exec_driver_sql("SELECT 1")
        except Exception:  # The error has broken this connection or its transaction, so it came from there.
            return True
        return False

    def why_refused(self, error: BaseException, driver_error: type[Exception] | None = None) -> str | None:
        """Return the database's own words, without our statement. None if the error is not the database's."""
        error = _wrapped(error, driver_error)
        if not isinstance(error, DBAPIError):
            return None
        remedy = f" {_CONFLICT_REMEDY}" if code_of(error) == _SERIALIZATION_FAILURE else ""
        return f"{str(error.orig).strip().removesuffix('.')}.{remedy}"

    def is_outage(self, error: BaseException) -> bool:
        return is_outage(error)

    def new_async_pool(self) -> AsyncLender:
        from orchestrator.store.connections.lent_async import AsyncPool  # Few workers need it.

        return AsyncPool(self._access.database.url, self._access.database.server)

    def new_async_views(self) -> AsyncViewer:
        from orchestrator.store.connections.lent_async import AsyncViews

        return AsyncViews()


def _wrapped(error: BaseException, driver_error: type[Exception] | None) -> BaseException:
    """Return a driver's error as SQLAlchemy would have raised it, and any other as it is."""
    if driver_error and isinstance(error, driver_error):
        return DBAPIError.instance(None, None, error, driver_error)
    return error
