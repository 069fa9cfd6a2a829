"""Turns a function that takes a connection into a method of the `Store` that takes none."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from orchestrator.store.connections.database import Database

P = ParamSpec("P")
R = TypeVar("R")

Connect = Callable[[Database], AbstractContextManager[Any]]


@dataclass(frozen=True)
class Access:
    """Where a store's methods get their connection."""

    database: Database
    connection: Connection | None = None
    """Inside a snapshot or a transaction, every method uses this one."""

    def connect(self, connect: Connect) -> AbstractContextManager[Any]:
        return connect(self.database) if self.connection is None else nullcontext(self.connection)


class Part:
    """The store's methods about one subject."""

    def __init__(self, access: Access) -> None:
        self._access = access


class _Method:
    """Makes methods that each call a function with one kind of connection."""

    def __init__(self, connect: Connect) -> None:
        self._connect = connect

    def __call__(self, function: Callable[Concatenate[Connection, P], R]) -> Callable[Concatenate[Part, P], R]:
        @wraps(function)
        def method(part: Part, /, *args: P.args, **kwargs: P.kwargs) -> R:
            with part._access.connect(self._connect) as connection:
                return function(connection, *args, **kwargs)

        return method


read = _Method(lambda database: database.read())
"""For a client's read, whose statements need not agree with each other."""
snapshot = _Method(lambda database: database.snapshot())
"""For a read whose statements must all see the same moment."""
poll = _Method(lambda database: database.polling())
"""For a read that one of the engine's loops repeats. It is cheaper, but the first one after a restart fails."""
watch = _Method(lambda database: database.watching())
"""Like `poll`, for the `Prepared` reads that every run waits for."""
write = _Method(lambda database: database.write())
"""For a transaction of its own."""
