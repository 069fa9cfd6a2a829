"""Finds the stored key and the annotation of a part of a value, from the annotation of the whole."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, RootModel
from typing_extensions import get_type_hints, is_typeddict

from orchestrator.authoring.payloads.core_schemas import Shape
from orchestrator.authoring.payloads.pydantic_internals import adapter_of, customization_of
from orchestrator.model.errors import DefinitionError, nearest


class Member(NamedTuple):
    key: str | int | None
    """None for the root of a RootModel, which is stored as the model itself."""
    annotation: Any
    declared: bool = False
    """Whether every stored value of the enclosing type has this member."""


def choices(annotation: Any) -> list[Any]:
    """Return the types that a value may have, without aliases, metadata and None."""
    if get_origin(annotation) is Annotated:
        return choices(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [one for part in get_args(annotation) if part is not type(None) for one in choices(part)]
    if type(annotation).__name__ == "TypeAliasType":
        return choices(annotation.__value__)
    return choices(annotation.__supertype__) if hasattr(annotation, "__supertype__") else [annotation]


def _either(annotations: Iterable[Any]) -> Any:
    found = tuple(annotations)
    return Any if not found or Any in found else Union[found]  # noqa: UP007 - the members are not known in advance


def is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and get_origin(annotation) is None and issubclass(annotation, BaseModel)


@cache
def _hints(cls: type) -> dict[str, Any]:
    try:
        return get_type_hints(cls, localns={cls.__name__: cls})
    except NameError:  # An annotation names a class that is local to a function.
        return {}


def _field_type(annotation: Any, name: str) -> Any:
    """Return the annotation of a field of a dataclass, a named tuple or a TypedDict, which may be generic."""
    cls = get_origin(annotation) or annotation
    hint = _hints(cls).get(name, Any)
    given = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    if isinstance(hint, TypeVar):
        return given.get(hint, Any)
    open_ones = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
    return hint[tuple(given.get(one, Any) for one in open_ones)] if open_ones else hint


@cache
def _keys(dataclass: Any) -> dict[str, tuple[str, ...]]:
    return Shape(dataclass, adapter_of(dataclass)).keys.get(get_origin(dataclass) or dataclass, {})


def _no_field(cls: type, name: str, known: Collection[str]) -> DefinitionError:
    return DefinitionError(f"{cls.__name__} has no field {name!r}.{nearest(name, known)}")


def member(annotation: Any, name: str) -> Member:
    """Find the attribute `name` in a value of this type."""
    found, refusals = [], []
    for choice in choices(annotation):
        try:
            found.append(_member(choice, name))
        except DefinitionError as error:
            refusals.append(error)
    if not found:
        raise refusals[0]
    if len({one.key for one in found}) > 1:
        raise DefinitionError(f"The types in {annotation} store {name!r} under different keys. Pass the whole value.")
    declared = not refusals and all(one.declared for one in found)
    return Member(found[0].key, _either(one.annotation for one in found), declared)


def _member(annotation: Any, name: str) -> Member:
    cls: Any = get_origin(annotation) or annotation
    if is_model(cls):
        return _model_field(cls, name)
    if isinstance(cls, type) and is_dataclass(cls):
        if name not in (names := [one.name for one in fields(cls)]):
            raise _no_field(cls, name, names)
        key = _keys(annotation).get(name, (name,))[0]
        return Member(key, _field_type(annotation, name), declared=True)
    if name in getattr(cls, "_fields", ()):  # A named tuple is stored as an array.
        return Member(str(cls._fields.index(name)), _field_type(annotation, name), declared=True)
    if annotation in (str, int, bool, type(None)):
        raise DefinitionError(f"A stored {annotation.__name__} has no field {name!r}.")
    return Member(name, element(annotation, name))


def _model_field(cls: type[BaseModel], name: str) -> Member:
    field = cls.model_fields.get(name)
    if field is None:
        raise _no_field(cls, name, cls.model_fields)
    if field.exclude:
        raise DefinitionError(f"{cls.__name__} excludes {name!r}, so it is not stored. Remove `exclude`.")
    if issubclass(cls, RootModel):
        return Member(None, field.annotation, declared=True)
    own = customization_of(cls)
    if "bytes" in repr(field.annotation) and (
        own.serialized_fields & {name, "*"}
        or any(mark in repr((field.annotation, field.metadata)) for mark in ("EncodedBytes", "Serializer"))
    ):
        raise DefinitionError(f"{cls.__name__} stores {name!r} in its own encoding. Pass the whole model.")
    always = not own.serializes_whole and field.exclude_if is None
    return Member(field.serialization_alias or name, field.annotation, always)


def element(annotation: Any, key: object = None) -> Any:
    """Return the annotation of a container's item. Without a key, it is that of any item."""
    return _either(_element(choice, key) for choice in choices(annotation))


def _element(annotation: Any, key: object) -> Any:
    cls: Any = get_origin(annotation) or annotation
    args = get_args(annotation)
    if is_model(cls) and issubclass(cls, RootModel):
        return element(cls.model_fields["root"].annotation, key)
    if is_typeddict(cls):
        return _field_type(annotation, key) if isinstance(key, str) else Any
    if hasattr(cls, "_fields"):
        args, cls = tuple(_field_type(annotation, name) for name in cls._fields), tuple
    if not args or not isinstance(cls, type) or not issubclass(cls, Iterable):
        return Any
    if cls is tuple and args[-1] is not ...:
        return args[key] if isinstance(key, int) and -len(args) <= key < len(args) else _either(args)
    return args[1] if issubclass(cls, Mapping) and len(args) == 2 else Any if issubclass(cls, Mapping) else args[0]


def key_type(annotation: Any) -> Any:
    """Return the annotation of a mapping's keys."""
    origins = ((get_origin(choice), get_args(choice)) for choice in choices(annotation))
    return _either(args[0] for cls, args in origins if args and isinstance(cls, type) and issubclass(cls, Mapping))


def field_under(annotation: Any, key: object) -> Any:
    """Return the annotation of the field that a key names, where a dict is given for a model or a dataclass.

    It is Any where validators may take other input than the annotation does.
    """
    cls: Any = get_origin(annotation) or annotation
    if not is_model(cls):
        return _field_type(annotation, str(key))
    own = customization_of(cls)
    if not (own.validates_whole_input or own.validates_field_input):
        for name, field in cls.model_fields.items():
            if key in (name, field.validation_alias) and "Validator" not in repr(field.metadata):
                return field.annotation
    return Any
