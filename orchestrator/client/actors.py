"""Who is acting. The name goes on the events that a verb causes, and on its entry in the audit list."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from orchestrator.model.access import AuditEntry, check_actor

_actor: ContextVar[str | None] = ContextVar("orchestrator_actor", default=None)


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    """Record `name` as the actor of the starts, signals and operations that this thread or task makes in the block."""
    before = _actor.set(check_actor(name))
    try:
        yield
    finally:
        _actor.reset(before)


def current_actor() -> str:
    return _actor.get() or account("python")


@cache
def account(through: str) -> str:
    """Name the operating system's user, as in `cli:ada`. In a container, that may have only a number."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        name = ""
    return f"{through}:{name[:100] if name and name.isprintable() else os.getuid()}"


def entry(now: int, action: str, subject: str | None = None, count: int | None = None) -> list[AuditEntry]:
    """Make what the audit list is to be given for an action that is on no run."""
    return [AuditEntry(now, current_actor(), action, subject=subject, count=count)]
