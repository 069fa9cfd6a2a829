"""Finds where a function is defined, so that it can be told from another one of the same name."""

import os
import sys
import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from orchestrator.authoring.functions.wrappers import innermost

MAIN = ("__main__", "__mp_main__")


def module_name(names: Mapping[str, Any]) -> str:
    """Return the module's name, given its globals.

    A program that is run directly gets the name that an import gives it.
    """
    name: str = names.get("__name__", "")
    if name in MAIN:
        return spec.name if (spec := names.get("__spec__")) else Path(names.get("__file__", name)).stem
    return name


def home_of(fn: Callable[..., Any]) -> str:
    """A function's home is its module's name and a checksum of its code, as in "shop.billing:1a2b3c"."""
    fn = innermost(fn)
    names = getattr(fn, "__globals__", None) or getattr(sys.modules.get(fn.__module__), "__dict__", {})
    described = _described(getattr(fn, "__code__", None) or getattr(fn, "__qualname__", ""))
    return f"{module_name(names)}:{zlib.crc32(described.encode()) >> 8:06x}"


@lru_cache(maxsize=1024)
def home_of_lambda(code: CodeType) -> str:
    """A lambda has no name, so the variables that it reads count beside its code. It is only sought in its script."""
    return f":{zlib.crc32(_described((code, code.co_freevars)).encode()):08x}"


def _described(part: object) -> str:
    """Return compiled code as text that is the same in every process, and in whatever file and line the code stands."""
    if isinstance(part, CodeType):
        return _described((part.co_code, part.co_names, part.co_varnames, part.co_consts))
    if isinstance(part, tuple | frozenset):
        members = map(_described, part)
        return f"({','.join(members if isinstance(part, tuple) else sorted(members))})"
    return ascii(part)


def imported_twice(one: Callable[..., Any], other: Callable[..., Any]) -> bool:
    """Return whether these are one function of a program that was both run and imported."""
    one, other = innermost(one), innermost(other)
    if one.__module__ == other.__module__ or not {one.__module__, other.__module__} & set(MAIN):
        return False
    codes = [getattr(fn, "__code__", None) for fn in (one, other)]
    return all(codes) and len({(os.path.realpath(c.co_filename), c.co_firstlineno) for c in codes if c}) == 1
