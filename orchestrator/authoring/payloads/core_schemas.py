"""Adapts Pydantic's core schemas, so that it reads back whatever it writes.

It works on copies, so users' own classes validate and serialize as they did.
"""

import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property, partial
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter, ValidationError
from pydantic_core import (
    CoreConfig,
    PydanticSerializationUnexpectedValue,
    SchemaSerializer,
    SchemaValidator,
    core_schema,
    to_jsonable_python,
)

from orchestrator.authoring.payloads.pydantic_internals import serializer_of, validator_of
from orchestrator.model import documents, marks

Schema = dict[str, Any]

_CORE_CONFIG = CoreConfig(ser_json_bytes="base64", val_json_bytes="base64")
_CHILDREN = frozenset(
    {"schema", "definitions", "fields", "choices", "steps", "serialization"}
    | {f"{part}_schema" for part in ("items", "keys", "values", "extras", "arguments")}
    | {f"{mode}_schema" for mode in ("json", "python", "lax", "strict")}
)
_SCALARS = frozenset(
    {"any", "str", "int", "float", "bool", "none", "decimal", "uuid", "date", "time", "datetime", "timedelta"}
)
_OURS = secrets.token_hex(8)
"""Stands for the prefix of a mark, until users' own text has been escaped."""
_OUR_LABEL = re.compile(rf"{_OURS}[^:]+:")
_ZONE_NAME = re.compile(r"[\w/+-]+")


@dataclass(slots=True)
class Reading:
    """What the functions inside a validator share with the code that calls it."""

    data: dict[str, bytes] = field(default_factory=dict)
    """The bytes in the document, by the text that stands for them."""
    sequences: dict[int, list[Any]] = field(default_factory=dict)
    """The lists that were read for a `Sequence`, and so may have been tuples, by their `id()`."""
    sets: dict[int, tuple[object, list[Any]]] = field(default_factory=dict)
    """Each set that was read, with its items in the document's order, by its `id()`."""
    stand_ins: dict[float, str] = field(default_factory=dict)
    """For `decimal_finder`: the text of the number that each of these floats stands for."""
    decimals: list[float] = field(default_factory=list)
    """The stand-ins that `decimal_finder` met where a decimal is read."""


reading: ContextVar[Reading | None] = ContextVar("reading", default=None)


def _rewritten(node: Any, change: Callable[[Schema], Schema]) -> Any:
    """Return a copy of a schema, with `change` applied to each part, the innermost first."""
    if isinstance(node, list | tuple):
        return type(node)(_rewritten(item, change) for item in node)
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for key in _CHILDREN & node.keys():
        if key in ("fields", "choices") and isinstance(node[key], dict):
            copy[key] = {name: _rewritten(child, change) for name, child in node[key].items()}
        else:
            copy[key] = _rewritten(node[key], change)
    ref = copy.pop("ref", None)
    changed = change(copy)
    return {**changed, "ref": ref} if ref else changed


def _fields(node: Schema) -> dict[str, Schema]:
    """Return the fields of a model or a dataclass, by name."""
    while "fields" not in node.get("schema", {"fields": None}):
        node = node["schema"]
    inner = node.get("schema", {})
    if inner.get("type") == "dataclass-args":
        return {one["name"]: one for one in inner["fields"]}
    return inner["fields"] if inner.get("type") == "model-fields" else {}


def _is_sequence(node: Schema) -> bool:
    python = node.get("python_schema", {})
    return bool(python.get("steps", [python])[0].get("cls_repr") == "Sequence")


def _has_structured_keys(node: Schema) -> bool:
    """Return whether a mapping's keys may be values that JSON does not write as strings."""
    keys = node.get("keys_schema", {"type": "any"})
    return keys["type"] not in _SCALARS and keys.get("sub_type") != "str"


def _has_rich_members(node: Schema) -> bool:
    """Return whether it is an enum with values that JSON writes as something else, such as tuples or decimals."""
    members = node["members"] if node.get("type") == "enum" else ()
    return not all(isinstance(member.value, str | int | float | None) for member in members)


class Shape:
    """What a type holds, at any depth, and the validator and serializer for it."""

    def __init__(self, annotation: Any, adapter: TypeAdapter[Any]) -> None:
        self._annotation, self._adapter = annotation, adapter
        self.keys: dict[type, dict[str, tuple[str, ...]]] = {}
        """For each field of each model and dataclass: the key it is written under, and then others that it reads."""
        self.has: set[str] = set()
        """The types of core schema in it, and "alias", "factory", "sequence", "structured keys" and "rich enum"."""
        self._config = _CORE_CONFIG
        # A model with `defer_build`, or with a name that was defined after it, has only a stand-in until it is used.
        self._schema = dict(adapter.core_schema)
        _rewritten(self._schema, self._survey)

    def _survey(self, node: Schema) -> Schema:
        self.has.add(kind := node.get("type", ""))
        if kind in ("model", "dataclass"):
            self.keys[node["cls"]] = {name: _keys(name, one) for name, one in _fields(node).items()}
        if kind == "model" and node["cls"] is self._annotation:
            self._config = node.get("config", {})  # A model that stands alone uses only its own config.
        if node.get("serialization_alias") or node.get("validation_alias"):
            self.has.add("alias")
        if "default_factory" in node:
            self.has.add("factory")
        if kind == "generator" or _is_sequence(node):
            self.has.add("sequence")
        if _has_structured_keys(node):
            self.has.add("structured keys")
        if _has_rich_members(node):
            self.has.add("rich enum")
        return node

    @cached_property
    def has_marks(self) -> bool:
        """Return whether a value may have state that is marked after it has been written."""
        return bool(self.has & {"sequence", "set", "frozenset"}) or {"model", "default"} <= self.has

    @cached_property
    def restores(self) -> bool:
        """Return whether a value may need state from its marks after it has been read."""
        return bool(self.has & {"sequence", "datetime"}) or {"model", "default"} <= self.has

    @cached_property
    def validator(self) -> Any:
        state_in_sets = self.has & {"set", "frozenset"} and self.has & {"model", "datetime"}
        if not (state_in_sets or self.has & {"bytes", "alias", "sequence", "structured keys", "rich enum"}):
            return self._adapter.validator
        return validator_of(_rewritten(self._schema, self._reader), self._config)

    @cached_property
    def decimal_finder(self) -> SchemaValidator:
        """Return a validator that notes, in the current `Reading`, which numbers are read as decimals."""

        def change(node: Any) -> Any:
            if node.get("type") == "decimal":
                return core_schema.no_info_plain_validator_function(_note_decimal)
            return self._reader(node)

        return validator_of(_rewritten(self._schema, change), self._config)

    @cached_property
    def serializer(self) -> SchemaSerializer:
        if not self.has & {"bytes", "datetime", "generator", "structured keys"}:
            return self._adapter.serializer
        return serializer_of(_rewritten(self._schema, _writer), self._config)

    @cached_property
    def _comparing_serializer(self) -> SchemaSerializer:
        schema = _rewritten(self._schema, lambda node: _writer(_with_type_labels(node)))
        return serializer_of(schema, self._config)

    def write(self, value: object, *, to_compare: bool = False) -> str:
        """Return the value as JSON, with the marks of its bytes and time zones, or with those that `when` needs."""
        serializer = self._comparing_serializer if to_compare else self.serializer
        document = serializer.to_json(value, by_alias=True, round_trip=True, warnings=False)
        text = marks.escape(document.decode())
        return text.replace(_OURS, marks.PREFIX) if serializer is not self._adapter.serializer else text

    def _reader(self, node: Any) -> Any:
        kind = node.get("type")
        if written := node.get("serialization_alias"):
            node["validation_alias"] = _with_alias(node.get("validation_alias"), written)
        if _has_structured_keys(node):
            node["keys_schema"] = core_schema.no_info_wrap_validator_function(_read_key, node["keys_schema"])
        if _has_rich_members(node):
            return core_schema.json_or_python_schema(_before(partial(_read_member, node["members"]), node), node)
        if kind == "bytes":
            return _before(_read_bytes, {**node, "strict": False})
        if kind == "union" and any(_takes_bytes(choice) for choice in node["choices"]):
            return _before(_read_bytes, node)
        if node.get("custom_init") and "bytes" in self.has:  # Its __init__ calls the model's own validator.
            return _before(_read_all_bytes, node)
        if kind == "generator":
            items = _as_list(node)
            python = core_schema.no_info_wrap_validator_function(_list_or_tuple, items)
            return core_schema.json_or_python_schema(_after(_note_sequence, items), python)
        if _is_sequence(node):
            node["json_schema"] = _after(_note_sequence, node["json_schema"])
        if kind in ("set", "frozenset") and self.has & {"model", "datetime"}:
            make = set if kind == "set" else frozenset
            ordered = _after(lambda items: _note_set(make, items), _as_list(node))
            return core_schema.json_or_python_schema(ordered, node)
        return node


_before: Callable[..., Any] = core_schema.no_info_before_validator_function
_after: Callable[..., Any] = core_schema.no_info_after_validator_function


def _keys(name: str, node: Schema) -> tuple[str, ...]:
    read = node.get("validation_alias")
    return node.get("serialization_alias") or name, read if isinstance(read, str) else name, name


def _with_alias(read: Any, written: str) -> Any:
    """Return a field's validation aliases, followed by the key that it is written under."""
    if not read or read == written:
        return written
    paths = [[read]] if isinstance(read, str) else read if isinstance(read[0], list) else [read]
    return [*paths, [written]]


def _as_list(node: Schema) -> Any:
    lengths = {key: node[key] for key in ("min_length", "max_length") if key in node}
    return core_schema.list_schema(node.get("items_schema"), **lengths)


def _takes_bytes(choice: Any) -> bool:
    schema = choice[0] if isinstance(choice, tuple) else choice
    return schema.get("function", {}).get("function") is _read_bytes


def _read_bytes(value: object) -> object:
    if not isinstance(value, str):
        return value
    if (now := reading.get()) and value in now.data:
        return now.data[value]
    found = marks.as_bytes(value) if value.startswith(marks.DATA_URL) else None
    return value if found is None else found


def _read_all_bytes(value: object) -> object:
    if isinstance(value, dict):
        return {key: _read_all_bytes(item) for key, item in value.items()}
    return [_read_all_bytes(item) for item in value] if isinstance(value, list) else _read_bytes(value)


def _read_member(members: list[Any], given: object) -> object:
    for member in members:
        with suppress(ValueError):
            if to_jsonable_python(member.value) == given:
                return member
    return given


def _read_key(key: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(key)
    except ValidationError as error:
        try:
            parsed = documents.parse_marked(key) if isinstance(key, str) else key
        except ValueError:
            raise error from None
        return validate(parsed)


def _list_or_tuple(value: object, validate: Callable[[object], list[Any]]) -> object:
    return tuple(validate(value)) if isinstance(value, tuple) else validate(value)


def _note_decimal(value: object) -> Decimal:
    if (now := reading.get()) and isinstance(value, float) and value in now.stand_ins:
        now.decimals.append(value)
        value = now.stand_ins[value]
    try:
        return Decimal(str(value))
    except ArithmeticError:
        raise ValueError("it is not a decimal") from None


def _note_sequence(items: list[Any]) -> list[Any]:
    if now := reading.get():
        now.sequences[id(items)] = items
    return items


def _note_set(make: Callable[[list[Any]], object], items: list[Any]) -> object:
    try:
        made = make(items)
    except TypeError:
        raise ValueError("the items of a set must be hashable") from None
    if now := reading.get():
        now.sets[id(made)] = made, items
    return made


def _writer(node: Any) -> Any:
    wrap = core_schema.wrap_serializer_function_ser_schema
    if _has_structured_keys(node):
        node["keys_schema"] = core_schema.any_schema(serialization=wrap(_write_key, schema=node["keys_schema"]))
    if node.get("type") == "bytes" and "serialization" not in node:
        node["serialization"] = wrap(_write_bytes, when_used="json")
    if node.get("type") == "datetime" and "serialization" not in node:
        node["serialization"] = wrap(_write_datetime, when_used="json")
    if node.get("type") == "generator" and "serialization" not in node:
        listed = core_schema.plain_serializer_function_ser_schema(_write_iterable, return_schema=_as_list(node))
        return core_schema.any_schema(serialization=listed)
    return node


def _with_type_labels(node: Any) -> Any:
    """Label the types whose equal values can be written differently."""

    def labelled(value: object, serialize: Callable[[object], Any]) -> object:
        text = serialize(value)
        return f"{_OURS}{node['type']}:{text}" if isinstance(value, Decimal | datetime) and type(text) is str else text

    if node.get("type") in ("decimal", "datetime") and "serialization" not in node:
        node["serialization"] = core_schema.wrap_serializer_function_ser_schema(labelled, when_used="json")
    return node


def _write_bytes(value: object, serialize: Callable[[object], Any]) -> object:
    if not isinstance(value, bytes):
        return serialize(value)
    try:
        text = serialize(value)
    except ValueError:  # The field is written as UTF-8, and these bytes are not valid UTF-8.
        return marks.data_url(value)
    if text.startswith(marks.DATA_URL):
        return marks.data_url(value)
    encoding = (
        "utf8" if text.encode() == value else "hex" if len(text) == 2 * len(value) and text == value.hex() else "base64"
    )
    return f"{_OURS}{encoding}:{text}"


def _write_datetime(value: object, serialize: Callable[[object], Any]) -> object:
    text, zone = serialize(value), getattr(value, "tzinfo", None)
    if isinstance(zone, ZoneInfo) and isinstance(text, str) and _ZONE_NAME.fullmatch(zone.key or ""):
        return f"{_OURS}zone={zone.key}:{text}"
    return text


def _write_key(key: object, serialize: Callable[[object], Any]) -> str:
    written = serialize(key)
    return written if isinstance(written, str) else _OUR_LABEL.sub("", documents.dump(written))


def _write_iterable(value: object) -> list[Any]:
    if isinstance(value, Iterator):
        raise ValueError("an iterator in a field can be read only once, so annotate the field as a list or a Sequence")
    if not isinstance(value, list | tuple):
        raise PydanticSerializationUnexpectedValue("Expected a list or a tuple.")
    return list(value)
