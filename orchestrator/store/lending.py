"""The transactions that transactional tasks write in, and what their errors mean."""

from contextlib import AbstractContextManager

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from orchestrator.store.access import Part
from orchestrator.store.connections.errors import code_of, is_outage

_SERIALIZATION_FAILURE = "40001"
_CONFLICT_REMEDY = (
    "Above READ COMMITTED, this happens whenever something else changes the same run during the task. "
    "Under SERIALIZABLE, transactional tasks that overlap can also conflict with each other. "
    "Give the task more attempts, or let it run under READ COMMITTED."
)


class Lending(Part):
    def transaction(self) -> AbstractContextManager[Connection]:
        """It commits if the block ends without an error. The code in the block may not commit or roll back."""
        return self._access.database.lend()

    def is_own_outage(self, connection: Connection, error: BaseException) -> bool:
        """A handler may use other databases too, and their outages are its own errors."""
        if not is_outage(error):
            return False
        try:
            connection.exec_driver_sql("SELECT 1")
        except Exception:  # The error has broken this connection or its transaction, so it came from there.
            return True
        return False

    def why_refused(self, error: Exception) -> str | None:
        """Return the database's own words, without our statement. None if the error is not the database's."""
        if not isinstance(error, DBAPIError):
            return None
        remedy = f" {_CONFLICT_REMEDY}" if code_of(error) == _SERIALIZATION_FAILURE else ""
        return f"{str(error.orig).strip().removesuffix('.')}.{remedy}"
