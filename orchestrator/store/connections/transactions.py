"""Begins and ends transactions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from orchestrator.model.errors import DefinitionError

MUST_STAY_OPEN = "A transactional task must not commit, roll back or close its connection."


@contextmanager
def transaction(execute: Callable[[str], object], begin: str) -> Iterator[None]:
    """Give a transaction on a connection that otherwise commits each statement."""
    began = False
    try:
        execute(begin)
        began = True
        yield
        execute("COMMIT")
    except BaseException as error:
        # Ctrl-C may come just as it begins. If it was refused, any open transaction is somebody else's.
        if began or not isinstance(error, Exception):
            # The connection may be lost, and SQLite has already rolled back after some errors.
            with suppress(SQLAlchemyError):
                execute("ROLLBACK")
        raise


@contextmanager
def kept_open(connection: Connection) -> Iterator[None]:
    """Refuses a commit or rollback by the code that borrows the connection.

    SQLAlchemy's events come too late for that: once one has fired, the transaction counts as ended.
    """

    def refuse() -> None:
        raise DefinitionError(MUST_STAY_OPEN)

    names = ("commit", "rollback", "close")
    vars(connection).update(dict.fromkeys(names, refuse))
    try:
        yield
    finally:
        for name in names:
            del vars(connection)[name]
