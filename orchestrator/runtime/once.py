"""A cached property that several threads may reach at once."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class once(Generic[T]):
    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make, self.__doc__ = make, make.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        name, made = self._make.__name__, vars(instance)
        # Each process has its own lock, because a fork would copy a held lock without the thread that holds it.
        with made.setdefault(f"_lock_of_{name}_in_{os.getpid()}", threading.RLock()):
            if name not in made:
                made[name] = self._make(instance)
        value: T = made[name]
        return value
