"""Hypothesis strategies that draw a type, a value of it, and the JSON that a caller without the code would send.

`samples()` is the entry point, and `identical` compares what arrived with what was sent. Nothing here uses the engine.
"""

import dataclasses
import enum
import itertools
import json
import typing
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache
from typing import Any, Literal, NamedTuple, Optional, Union
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import typing_extensions
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, RootModel, SecretStr, create_model

_numbers = itertools.count()
NAMES = ["a", "b", "c"]
LOOKALIKES = ["$o:unset", "$o:tuple", "$o:base64:YQ==", "$o:text:$o:", '"$o:utf8:a', "$bytes", "YWJj", "abc", "a"]


@dataclasses.dataclass(frozen=True)
class Kind:
    """A type, with what the tests need to know about it."""

    annotation: Any
    values: st.SearchStrategy = dataclasses.field(repr=False)
    spell: Callable[[Any, bool], Any] = dataclasses.field(repr=False)
    """A value as plain JSON. The second argument says whether it stands inside a model."""
    shape: str = "text"  # types of different shapes make a union that JSON can tell apart
    hashable: bool = True
    ordinary: bool = True  # none of its values may be refused
    spellable: bool = True  # plain JSON says all that there is to say about its values


@dataclasses.dataclass(frozen=True)
class Sample:
    kind: Kind
    value: Any

    @property
    def json(self):
        return self.kind.spell(self.value, False)


def _name(prefix):
    return f"{prefix}{next(_numbers)}"


def _as_is(value, _in_model):
    return value


def _as_text(value, _in_model):
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _spell_bytes(value, in_model):
    if not in_model:
        return urlsafe_b64encode(value).decode()
    try:
        return value.decode()
    except UnicodeDecodeError:
        return "data:;base64," + b64encode(value).decode()


def _spell_duration(value, _in_model):
    size = abs(value)
    return f"{'-' * (value < size)}P{size.days}DT{size.seconds}.{size.microseconds:06}S"


texts = st.text(max_size=5) | st.sampled_from(LOOKALIKES)
_offsets = st.sampled_from([None, UTC, timezone(timedelta(hours=5, minutes=45))])
_zones = st.sampled_from(["Etc/GMT-1", "Africa/Lagos"]).map(ZoneInfo)
_plain_json = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
_marker_shaped = st.sampled_from([{"a": 1, "$o:unset": ["a"]}, {"items": [1, "$o:tuple"]}, {"$o:unset": []}])

TEXT = Kind(str, texts, _as_is)
BYTES = Kind(bytes, st.binary(max_size=5) | texts.map(str.encode) | st.just(b"data:;base64,YQ=="), _spell_bytes)
DECIMAL = Kind(Decimal, st.decimals(allow_nan=False, allow_infinity=False), _as_text)
INTEGER = Kind(int, st.integers(), _as_is, "number")
SCALARS = [
    TEXT,
    dataclasses.replace(BYTES, values=st.binary(max_size=5) | texts.map(str.encode)),
    dataclasses.replace(BYTES, spellable=False),
    DECIMAL,
    INTEGER,
    Kind(bool, st.booleans(), _as_is, "boolean"),
    Kind(float, st.floats(allow_nan=False, allow_infinity=False), _as_is, "number"),
    Kind(UUID, st.uuids(), _as_text),
    Kind(date, st.dates(), _as_text),
    Kind(time, st.times().map(lambda one: one.replace(fold=0)), _as_text),
    Kind(datetime, st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=_offsets), _as_text),
    Kind(timedelta, st.timedeltas(timedelta(days=-9999), timedelta(days=9999)), _spell_duration),
    Kind(Literal[1, 2], st.sampled_from([1, 2]), _as_is, "number"),
]
OTHERS = [
    Kind(
        datetime, st.datetimes(datetime(1950, 1, 1), datetime(9998, 1, 1), timezones=_zones), _as_text, spellable=False
    ),
    Kind(dict[str, Any], st.dictionaries(texts, _plain_json, max_size=2) | _marker_shaped, _as_is, "object", False),
    Kind(str | bytes, texts | BYTES.values, _as_is, spellable=False),
    Kind(str | Decimal, texts | DECIMAL.values, _as_is, ordinary=False, spellable=False),
    Kind(SecretStr, texts.map(SecretStr), _as_is, ordinary=False, spellable=False),
]


@st.composite
def enums(draw):
    values = draw(st.sampled_from([[1, 2], ["x", "y"], [enum.auto(), enum.auto()]]))
    made = enum.Enum(_name("Choice"), dict(zip(["ONE", "TWO"], values, strict=True)))
    shape = "text" if values[0] == "x" else "number"
    return Kind(made, st.sampled_from(made), lambda value, _: value.value, shape)


scalars = st.sampled_from(SCALARS) | enums()


def _holding(parts, annotation, values, spell, shape, hashable=False, ordinary=True, spellable=True):
    """A kind that is made of other kinds, and has the limits of each."""
    return Kind(
        annotation,
        values,
        spell,
        shape,
        hashable and all(part.hashable for part in parts),
        ordinary and all(part.ordinary for part in parts),
        spellable and all(part.spellable for part in parts),
    )


@st.composite
def arrays(draw, inner):
    item = draw(inner)
    forms = [(list[item.annotation], list), (tuple[item.annotation, ...], tuple)]
    forms += [(Sequence[item.annotation], list), (Sequence[item.annotation], tuple)]
    forms += [(set[item.annotation], set), (frozenset[item.annotation], frozenset)] * item.hashable
    annotation, make = draw(st.sampled_from(forms))
    is_exact = typing.get_origin(annotation) is not Sequence

    def spell(value, in_model):
        return [item.spell(one, in_model) for one in value]

    values, hashable = st.lists(item.values, max_size=3).map(make), is_exact and make in (tuple, frozenset)
    return _holding([item], annotation, values, spell, "array", hashable, spellable=is_exact or make is list)


@st.composite
def tuples(draw, inner):
    parts = draw(st.lists(inner, min_size=1, max_size=2))
    annotation, values = tuple[*(part.annotation for part in parts)], st.tuples(*(part.values for part in parts))
    if draw(st.booleans()):
        annotation = NamedTuple(_name("Pair"), [(n, part.annotation) for n, part in zip(NAMES, parts, strict=False)])
        values = values.map(annotation._make)

    def spell(value, in_model):
        return [part.spell(one, in_model) for part, one in zip(parts, value, strict=True)]

    return _holding(parts, annotation, values, spell, "array", hashable=True)


@st.composite
def mappings(draw, inner):
    pair = _holding([], tuple[int, str], st.tuples(st.integers(), st.text(max_size=2)), _as_is, "array")
    key, item = draw(st.just(TEXT) | scalars | st.just(pair)), draw(inner)

    def spell(value, in_model):
        keys = (key.spell(one, in_model) for one in value)
        names = (one if isinstance(one, str) else json.dumps(one) for one in keys)
        return dict(zip(names, (item.spell(one, in_model) for one in value.values()), strict=True))

    annotation = draw(st.sampled_from([dict, Mapping]))[key.annotation, item.annotation]
    return _holding([key, item], annotation, st.dictionaries(key.values, item.values, max_size=2), spell, "object")


@st.composite
def unions(draw, inner):
    first, second = draw(inner), draw(inner)
    if "union" in (first.shape, second.shape) or first.shape == second.shape or draw(st.booleans()):
        return dataclasses.replace(
            first,
            annotation=Optional[first.annotation],  # noqa: UP045
            values=st.none() | first.values,
            spell=lambda value, in_model: None if value is None else first.spell(value, in_model),
            shape="union",
        )
    # Pydantic reads a number as a time or a decimal, and an object as a named tuple, so these have no one reading.
    shapes = {first.shape, second.shape}
    is_clear = shapes not in ({"number", "text"}, {"number", "boolean"}, {"boolean", "text"}, {"array", "object"})
    annotation = Union[first.annotation, second.annotation]  # noqa: UP007
    values = first.values | second.values
    return _holding([first, second], annotation, values, _as_is, "union", ordinary=is_clear, spellable=False)


@st.composite
def records(draw, inner, typed_dict=typing_extensions.TypedDict):
    """Dataclasses and TypedDicts."""
    parts = dict(zip(NAMES, draw(st.lists(inner, min_size=1, max_size=3)), strict=False))
    hints = {name: part.annotation for name, part in parts.items()}
    is_dict, frozen = draw(st.booleans()), draw(st.booleans())
    if is_dict:
        made = typed_dict(_name("Row"), hints)
    else:
        made = dataclasses.make_dataclass(_name("Record"), hints.items(), frozen=frozen, slots=draw(st.booleans()))

    def spell(value, in_model):
        return {name: parts[name].spell(one, in_model) for name, one in fields_of(value).items()}

    values = st.builds(lambda **given: made(**given), **{name: part.values for name, part in parts.items()})
    return _holding(parts.values(), made, values, spell, "object", hashable=frozen and not is_dict)


@st.composite
def models(draw, inner):
    parts = dict(zip(NAMES, draw(st.lists(inner, min_size=1, max_size=3)), strict=False))
    fields, keys, required, optional = {}, {}, {}, {}
    for name, part in parts.items():
        alias = draw(st.sampled_from([None, None, "alias", "serialization_alias", "validation_alias"]))
        options = {alias: name.upper()} if alias else {}
        keys[name] = name.upper() if alias in ("alias", "validation_alias") else name
        if default := draw(st.sampled_from([None, "default", "default_factory"])):
            value = draw(part.values)
            options[default] = value if default == "default" else lambda value=value: deepcopy(value)
        (optional if default else required)[keys[name]] = part.values
        fields[name] = (part.annotation, Field(**options))
    extra = draw(st.sampled_from([None] * 5 + ["uuid", "private", "changed private", "subclass"]))
    if extra == "uuid":
        fields["made"] = (UUID, Field(default_factory=uuid4))
    frozen = draw(st.booleans())

    class Base(BaseModel):
        model_config = ConfigDict(frozen=frozen, extra=draw(st.sampled_from(["ignore", "forbid", "allow"])))
        if extra in ("private", "changed private"):
            _note: int = PrivateAttr(0)

    made = create_model(_name("Model"), __base__=Base, **fields)
    given = create_model(_name("Sub"), __base__=made, more=(int, 1)) if extra == "subclass" else made

    def build(arguments):
        value = given(**arguments)
        if extra == "changed private":
            value._note = 1
        return value

    def spell(value, _in_model):
        return {keys[name]: parts[name].spell(getattr(value, name), True) for name in value.model_fields_set}

    values = st.fixed_dictionaries(required, optional=optional).map(build)
    survives = extra not in ("changed private", "subclass")
    return _holding(parts.values(), made, values, spell, "object", frozen, survives, survives and extra != "uuid")


@st.composite
def root_models(draw, inner):
    root = draw(inner)
    made = create_model(_name("Root"), __base__=RootModel, root=(root.annotation, ...))
    values = root.values.map(made.model_construct)
    return _holding([root], made, values, lambda value, _: root.spell(value.root, True), "union")


@cache
def kinds(depth=2):
    leaves = scalars | st.sampled_from(OTHERS)
    if not depth:
        return st.one_of(scalars, leaves)
    inner = kinds(depth - 1)
    makers = [models, models, models, records, arrays, tuples, mappings, unions, root_models]
    return st.one_of(leaves, *(make(inner) for make in makers))


@st.composite
def samples(draw, depth=2, where=lambda kind: True):
    # Before Python 3.12, a model cannot hold the standard library's TypedDict.
    kind = draw((kinds(depth) | records(kinds(depth - 1), typing.TypedDict)).filter(where))
    return Sample(kind, draw(kind.values))


def fields_of(value):
    """The named parts of a model, a dataclass, a named tuple or a dict."""
    if isinstance(value, BaseModel):
        return {name: getattr(value, name) for name in type(value).model_fields}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value._asdict() if hasattr(value, "_asdict") else dict(value) if isinstance(value, dict) else {}


def identical(one, other):
    """Equal, with the same types, the same set fields and the same private state, all the way down."""
    if type(one) is not type(other) or one != other:
        return False
    if isinstance(one, BaseModel) and not isinstance(one, RootModel) and one.model_fields_set != other.model_fields_set:
        return False
    if isinstance(one, set | frozenset):
        return all(any(identical(item, match) for match in other) for item in one)
    if isinstance(one, list | tuple):
        return all(map(identical, one, other))
    if isinstance(one, datetime):
        return (one.utcoffset(), getattr(one.tzinfo, "key", "")) == (
            other.utcoffset(),
            getattr(other.tzinfo, "key", ""),
        )
    if isinstance(one, Decimal):
        return one.as_tuple() == other.as_tuple()
    theirs = fields_of(other)
    return all(identical(part, theirs[name]) for name, part in fields_of(one).items())
