"""Looks through a function's decorators, to find which of its arguments they supply."""

import ast
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from textwrap import dedent
from typing import Any, NamedTuple

_READERS = ("get", "items", "keys", "values")


class Supplied(NamedTuple):
    """The arguments that a wrapper adds to its caller's."""

    leading: int
    keywords: frozenset[str]


def layers(fn: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """Yield a callable, and then each one that it wraps, down to the function that the user wrote."""
    yield fn
    if isinstance(fn, partial):
        yield from layers(fn.func)
    elif inspect.ismethod(fn):
        yield from layers(fn.__func__)
    elif hasattr(fn, "__wrapped__"):
        yield from layers(fn.__wrapped__)
    elif not inspect.isroutine(fn) and not inspect.isclass(fn):
        yield type(fn).__call__


def innermost(fn: Callable[..., Any]) -> Callable[..., Any]:
    return list(layers(fn))[-1]


def wrappers(fn: Callable[..., Any]) -> list[Callable[..., Any]]:
    """Return the decorators' wrappers, from the outside in."""
    found = []
    for layer in layers(fn):
        if hasattr(layer, "__wrapped__") and not inspect.ismethod(layer):
            found.append(layer)
    return found


def supplied_by(wrapper: Any) -> Supplied | None:
    """Read a wrapper that calls `fn(session, *args, user=user, **kwargs)`. None if it does something less plain."""
    if not inspect.isfunction(wrapper):
        return None
    try:
        definition = ast.parse(dedent(inspect.getsource(wrapper.__code__))).body[0]
        cells = zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True)
        inner = {name for name, cell in cells if cell.cell_contents is wrapper.__wrapped__}  # type: ignore[attr-defined]
    except (OSError, SyntaxError, ValueError):  # The source is not at hand, as in an interactive session.
        return None
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        return None
    own = definition.args
    if own.posonlyargs or own.args or not own.vararg or not own.kwarg:
        return None
    found: set[Supplied | None] = set()
    for parent in (node for statement in definition.body for node in ast.walk(statement)):
        for name in (child for child in ast.iter_child_nodes(parent) if isinstance(child, ast.Name)):
            if name.id in inner and isinstance(parent, ast.Call) and parent.func is name:
                found.add(_added(parent, own.vararg.arg, own.kwarg.arg))
            elif (
                (name.id in inner and not isinstance(parent, ast.Attribute))
                or (name.id == own.vararg.arg and not isinstance(name.ctx, ast.Load))
                or (name.id == own.kwarg.arg and not _only_reads(parent))
            ):
                return None
    return found.pop() if len(found) == 1 else None


def _added(call: ast.Call, args: str, kwargs: str) -> Supplied | None:
    starred = [ast.unparse(one) for one in call.args if isinstance(one, ast.Starred)]
    spread = [ast.unparse(one.value) for one in call.keywords if one.arg is None]
    if starred != [f"*{args}"] or spread != [kwargs] or not isinstance(call.args[-1], ast.Starred):
        return None
    return Supplied(len(call.args) - 1, frozenset(one.arg for one in call.keywords if one.arg))


def _only_reads(use: ast.AST) -> bool:
    """Return whether this use of a wrapper's `kwargs` is sure to leave them as they are."""
    if isinstance(use, ast.Subscript):
        return isinstance(use.ctx, ast.Load)
    if isinstance(use, ast.Attribute):
        return use.attr in _READERS
    return isinstance(use, ast.Compare | ast.FormattedValue) or (isinstance(use, ast.keyword) and use.arg is None)
