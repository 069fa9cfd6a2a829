"""What the connections to both databases have in common."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from orchestrator.model.errors import DefinitionError

BUSY_SECONDS = 5
READERS = 8
READER_WAIT_SECONDS = 0.1


class Readers:
    """Quick reads wait for one of a few pooled connections. Behind slow reads, they open one of their own."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._free = threading.Semaphore(READERS)

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        pooled = self._free.acquire(timeout=READER_WAIT_SECONDS)
        try:
            with self._engine.connect() as connection:
                yield connection
        finally:
            if pooled:
                self._free.release()


@contextmanager
def transaction(execute: Callable[[str], object], begin: str) -> Iterator[None]:
    """A transaction on a connection that otherwise commits each statement."""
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
    """Refuse a commit or rollback by the code that borrows the connection."""

    def refuse() -> None:
        raise DefinitionError("A transactional task must not commit, roll back or close its connection.")

    names = ("commit", "rollback", "close")
    vars(connection).update(dict.fromkeys(names, refuse))
    try:
        yield
    finally:
        for name in names:
            del vars(connection)[name]
