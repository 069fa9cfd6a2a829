"""Tells an outage, which is waited out, from a busy database and from the fault of one statement."""

import re

from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from orchestrator.model.errors import Busy, OrchestratorError, SettingsError, Unavailable
from orchestrator.settings import redact

READ_ONLY = "25006"
NO_TRANSACTION = "25P01"
DUPLICATES = frozenset({"23505", "SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY"})

# These are a lock timeout, a deadlock and a serialization failure.
_CONTENDED = ("55P03", "40P01", "40001", "SQLITE_BUSY")
_CANCELED = ("57014", "SQLITE_INTERRUPT")
# The server ended the session, because its transaction idled or lasted for too long.
_TRANSACTION_TIMEOUTS = ("25P03", "25P04")
# These are a lost connection, a shutdown, a full disk, a lack of memory or of connections, and an I/O error.
_OUTAGES = ("08", "57P", "53000", "53100", "53200", "53300", "58", READ_ONLY, "SQLITE_NOTADB")
_NO_PRIVILEGE, _NO_SCHEMA = "42501", "3F000"

# libpq gives no code for a failure to connect, so these go by the words of PostgreSQL and PgBouncer.
_REMEDIES = {
    r'database ".*" does not exist|no such database': "Create the database, or correct its name in the URL.",
    r'role ".*" does not exist|authentication failed|no password supplied': "Check the URL's user and password.",
    r"invalid connection option|invalid \w+ value|unsupported startup parameter": "Correct that option in the URL.",
}
_GRANT = (
    "To make the tables, the role needs `GRANT USAGE, CREATE ON SCHEMA ... TO ...`. Or let another role run "
    "`orchestrator db upgrade`, and grant this one SELECT, INSERT, UPDATE and DELETE on the tables."
)


def code_of(error: BaseException) -> str:
    """Return the SQLSTATE or SQLite's name for an error, whether it comes from a driver or from SQLAlchemy."""
    error = getattr(error, "orig", None) or error
    codes = (getattr(error, name, None) for name in ("sqlstate", "pgcode", "sqlite_errorname"))
    return next(filter(None, codes), "")


def is_outage(error: BaseException) -> bool:
    """Return whether the database could not be reached or written, so that no statement is to blame."""
    if not isinstance(error, DBAPIError):
        return False
    code = code_of(error)
    if code.startswith(_OUTAGES):
        return True
    if code.startswith("SQLITE_"):
        return isinstance(error, OperationalError) and not code.startswith(("SQLITE_ERROR", *_CONTENDED, *_CANCELED))
    return not code and (error.connection_invalidated or isinstance(error, OperationalError | InterfaceError))


def explain(error: DBAPIError | PoolTimeout, database: str, starting: bool) -> OrchestratorError | None:
    """Return what to tell users about a failure of one of our own statements, unless the statement itself is at fault.

    A missing database or right is a mistake in the settings when a process is `starting`. Later it is an outage.
    """
    if isinstance(error, PoolTimeout):
        return Busy(f"Every connection to the database {database} is in use.")
    code, cause = code_of(error), redact(str(error.orig).strip().partition("\n")[0])
    if starting and (remedy := _remedy(code, cause)):
        return SettingsError(f"The database {database} cannot be used: {cause}. {remedy}", "database_url")
    if code.startswith(_CONTENDED):
        return Busy(f"The database {database} is locked by another transaction: {cause}")
    if code in _CANCELED:
        return Busy(f"The database {database} did not finish a statement in time: {cause}")
    if is_outage(error) or code in (*_TRANSACTION_TIMEOUTS, _NO_PRIVILEGE):
        return Unavailable(f"The database {database} is unavailable: {cause}")
    return None


def _remedy(code: str, cause: str) -> str | None:
    if code in (_NO_PRIVILEGE, _NO_SCHEMA):
        return _GRANT
    return next((remedy for words, remedy in _REMEDIES.items() if re.search(words, cause)), None)
