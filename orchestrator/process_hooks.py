"""The library's one fork hook and one exit hook.

Python cannot remove a fork hook, so nothing else registers one. An object joins here for as long as it lives.
"""

import atexit
import os
import sys
import weakref


class ProcessAware:
    """An object that must act when its process forks or exits. It overrides what it needs, and calls `join`."""

    def before_fork(self) -> None:
        pass

    def after_fork_in_parent(self) -> None:
        pass

    def after_fork_in_child(self) -> None:
        """The child has only the thread that forked, and shares its parent's sockets and files."""

    def at_exit(self) -> None:
        pass


# The members are kept in the order in which they joined. A plain dict can be copied while other threads change it.
_members: dict[int, "weakref.ref[ProcessAware]"] = {}
_inherited_modules: set[str] = set()


def was_imported_before_fork(module: str) -> bool:
    """Return whether this process is a child that got the module from its parent, without the module's threads."""
    return module in _inherited_modules


def join(member: ProcessAware) -> None:
    key, members = id(member), _members
    members[key] = weakref.ref(member, lambda _: members.pop(key, None))


def _newest_first() -> list[ProcessAware]:
    return [member for reference in reversed(_members.copy().values()) if (member := reference()) is not None]


def _before_fork() -> None:
    for member in _newest_first():
        member.before_fork()


def _after_fork_in_parent() -> None:
    for member in _newest_first():
        member.after_fork_in_parent()


def _after_fork_in_child() -> None:
    _inherited_modules.update(sys.modules)
    for member in _newest_first():
        member.after_fork_in_child()


def _at_exit() -> None:
    for member in _newest_first():
        member.at_exit()


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
atexit.register(_at_exit)
