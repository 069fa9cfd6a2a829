"""Carries the state that JSON has no place for, and finds the state that a round trip would lose."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import TzInfo

from orchestrator.authoring.payloads.core_schemas import Reading, Shape
from orchestrator.model import marks

Loss = tuple[tuple[object, ...], str]
"""Where a value would change, and a sentence with the reason and the remedy."""

_NESTED = (dict, list)
_ARRAYS = (list, tuple, set, frozenset, deque)
_ABSENT = object()


def _has_state(node: object) -> bool:
    return type(node) in _NESTED or (type(node) is str and node.startswith(marks.ZONE))


def _is_root(value: object) -> bool:
    return getattr(type(value), "__pydantic_root_model__", False)  # isinstance() is slow on a model's class.


def _is_flat(node: Any) -> bool:
    """Return whether it is an object with no object or array in it, other than its list of unset fields."""
    if type(node) is not dict:
        return False
    kinds = list(map(type, node.values()))
    return dict not in kinds and kinds.count(list) == (marks.UNSET in node)


def _parts(value: Any, node: Any, shape: Shape) -> Iterator[tuple[Any, Any, Any]]:
    """For each part of a value that can have marks: its name or index, the part, and its JSON."""
    keys = shape.keys.get(type(value))
    found: Iterable[tuple[Any, Any, Any]] = ()
    if _is_root(value):
        found = [("root", value.root, node)]
    elif type(node) is list:
        if isinstance(value, _ARRAYS) and len(value) == len(marks.items_of(node)):
            found = zip(range(len(node)), value, node, strict=False)
    elif type(node) is not dict:
        return
    elif keys is not None:
        for name, (written, read, _) in keys.items():
            child = node[written] if written in node else node[read] if read in node else node.get(name)
            if _has_state(child):
                yield name, getattr(value, name, None), child
    elif isinstance(value, Mapping):
        if all(type(key) is str and key in node for key in value):
            found = ((key, part, node[key]) for key, part in value.items())
        elif len(value) == len(node) - (marks.UNSET in node):
            found = zip(value, value.values(), node.values(), strict=False)
    yield from (one for one in found if _has_state(one[2]))


def mark(value: Any, node: Any, shape: Shape) -> bool:
    """Add the marks of a value's unset fields, tuples and sets to its parsed JSON. Returns whether there were any."""
    marked = False
    if _is_root(value) or not _is_flat(node):
        for _, part, child in _parts(value, node, shape):
            marked |= mark(part, child, shape)
    if type(node) is list:
        if type(value) is tuple and "sequence" in shape.has:
            node.append(marks.TUPLE)
            return True
        if isinstance(value, set | frozenset):
            node.append(marks.SET)
            return True
    elif type(node) is dict and hasattr(value, "__pydantic_fields_set__") and not _is_root(value):
        given, keys = value.__pydantic_fields_set__, shape.keys.get(type(value), {})
        if unset := [key for name, (key, _, _) in keys.items() if name not in given and key in node]:
            node[marks.UNSET] = unset
            return True
    return marked


def restore(value: Any, node: Any, shape: Shape, reading: Reading) -> Any:
    """Give a value that was just read the state that the marks in its parsed JSON describe."""
    if isinstance(value, datetime):
        return _in_zone(value, node) if type(node) is str and node.startswith(marks.ZONE) else value
    if id(value) in reading.sets:
        return type(value)(restore(reading.sets[id(value)][1], node, shape, reading))
    if isinstance(value, set | frozenset):
        return value
    # Most models hold only scalars, and this spares each of them a walk over its fields.
    is_flat = "datetime" not in shape.has and _is_flat(node) and not _is_root(value)
    for name, part, child in () if is_flat else _parts(value, node, shape):
        if (restored := restore(part, child, shape, reading)) is not part:
            value = _replaced(value, name, restored)
    if type(node) is list:
        return tuple(value) if id(value) in reading.sequences and node[-1:] == [marks.TUPLE] else value
    if type(node) is dict and marks.UNSET in node and hasattr(value, "__pydantic_fields_set__"):
        unset, keys = set(node[marks.UNSET]), shape.keys.get(type(value), {})
        value.__pydantic_fields_set__.difference_update([name for name in keys if not unset.isdisjoint(keys[name])])
    return value


def _in_zone(value: datetime, stored: str) -> datetime:
    """The time keeps its bare offset if this machine does not know the zone, or has other rules for it."""
    try:
        zoned = value.astimezone(ZoneInfo(stored.removeprefix(marks.ZONE).partition(":")[0]))
    except (KeyError, OverflowError):
        return value
    return zoned if type(value.tzinfo) is TzInfo and zoned.utcoffset() == value.utcoffset() else value


def _replaced(holder: Any, name: Any, part: object) -> Any:
    if isinstance(holder, tuple):
        return tuple.__new__(type(holder), (*holder[:name], part, *holder[name + 1 :]))
    if isinstance(holder, BaseModel) or is_dataclass(holder):
        object.__setattr__(holder, name, part)  # The object may be frozen.
    else:
        holder[name] = part
    return holder


def without_unset(node: Any, only: set[object] | None) -> Any:
    """Return parsed JSON without the fields that were not set, or without those of them that `only` names."""
    if isinstance(node, list):
        return [without_unset(child, only) for child in node]
    if not isinstance(node, dict):
        return node
    dropped = {key for key in node.get(marks.UNSET, ()) if only is None or key in only}
    rest = {key: without_unset(child, only) for key, child in node.items() if key not in dropped}
    return {} if list(rest) == [marks.UNSET] else rest


def has_plain_equality(cls: type) -> bool:
    """Return whether `==` on a model or a dataclass notices every field that a round trip could lose."""
    if is_dataclass(cls):
        return all(one.compare and one.init for one in fields(cls))
    return cls.__eq__ is BaseModel.__eq__  # type: ignore[comparison-overlap]


def loss(value: Any, back: Any) -> Loss | None:
    """Return the first thing that differs between a value and what was read back from its JSON."""
    if isinstance(value, SecretStr | SecretBytes | Secret):
        return (), "A secret is never stored. Pass its name, and look it up in the task."
    if isinstance(value, BaseModel) or is_dataclass(value):
        return _loss_in_object(value, back)
    if isinstance(value, Mapping) and isinstance(back, Mapping) and len(value) == len(back):
        if value.keys() == back.keys():
            return _first((key, part, back[key]) for key, part in value.items())
        return _first(zip(value, value, back, strict=True)) or _first(
            zip(value, value.values(), back.values(), strict=True)
        )
    are_arrays = any(isinstance(value, kind) and isinstance(back, kind) for kind in (list, tuple, deque))
    if are_arrays and len(value) == len(back):
        return _first(zip(range(len(value)), value, back, strict=True))
    if _comparable(value) == _comparable(back) and isinstance(value, bool) == isinstance(back, bool):
        return None
    if isinstance(value, float):
        return (), "JSON has no NaN or infinity. Use None, or text."
    if type(value) is not type(back):
        return (), f"{_read_as(value, back)} Annotate it with its exact type, and one that JSON can tell from the rest."
    return (), f"Its {type(value).__name__} would be read as a different one. Check its validators and serializers."


def _comparable(value: Any) -> Any:
    """A time in the hour that a zone repeats equals no time in another zone, so instants are compared instead."""
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return (value - datetime.min.replace(tzinfo=UTC),)
    if isinstance(value, set | frozenset):
        return frozenset(map(_comparable, value))
    return tuple(map(_comparable, value)) if isinstance(value, tuple) else value


def _read_as(value: object, back: object) -> str:
    return f"Its {type(value).__name__} would be read as a {type(back).__name__}."


def _first(parts: Iterable[tuple[object, Any, Any]]) -> Loss | None:
    for name, part, back in parts:
        if found := loss(part, back):
            return (name, *found[0]), found[1]
    return None


def _loss_in_object(value: Any, back: Any) -> Loss | None:
    if _generic_origin(value) is not _generic_origin(back):
        return (), f"{_read_as(value, back)} Annotate it with its exact type, or with a discriminated union."
    if not isinstance(value, BaseModel):
        return _first(
            (one.name, getattr(value, one.name, None), getattr(back, one.name, None)) for one in fields(value)
        )
    for name, info in type(value).model_fields.items():
        if found := _first([(name, getattr(value, name, None), getattr(back, name, None))]):
            return ((name,), "An excluded field is not stored. Remove `exclude`.") if info.exclude else found
    private, fresh = value.__pydantic_private__ or {}, back.__pydantic_private__ or {}
    for name, part in private.items():
        made = fresh.get(name, _ABSENT)
        # A lock or a client that each instance makes for itself equals no other, and is made again.
        is_remade = type(part) is type(made) and getattr(type(part), "__eq__", None) is object.__eq__
        if not is_remade and part != made:
            return (name,), "A private attribute is not stored. Make it a field, or leave it at its default."
    return loss(value.model_extra or {}, back.model_extra or {})


def _generic_origin(value: object) -> type:
    origin = value.__pydantic_generic_metadata__["origin"] if isinstance(value, BaseModel) else None
    return origin or type(value)
