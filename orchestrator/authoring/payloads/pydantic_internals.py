"""Every use of Pydantic's private API. tests/values/test_library_internals.py fails if one of them changes.

Each function says why the public API will not do.
"""

import warnings
from functools import cache
from typing import Annotated, Any, NamedTuple, NotRequired, Required, get_origin, get_type_hints

import typing_extensions
from pydantic import BaseModel, ConfigDict, GetPydanticSchema, PydanticUserError, TypeAdapter
from pydantic_core import CoreConfig, SchemaSerializer, SchemaValidator

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Customization(NamedTuple):
    """What the decorated methods of a model or a dataclass change in how it is stored and read."""

    serializes_whole: bool = False
    validates_whole_input: bool = False
    """A validator sees the input before the fields do, and so may take input of any shape."""
    validates_field_input: bool = False
    has_root_validator: bool = False
    has_field_rules: bool = False
    """It has a validator or a serializer for a field, or a computed field."""
    serialized_fields: frozenset[str] = frozenset()
    """The fields that have a serializer of their own. "*" stands for all of them."""


def customization_of(cls: object) -> Customization:
    """Pydantic lists a class's validators and serializers only in objects of its internal package."""
    found: Any = getattr(cls, "__pydantic_decorators__", None)
    if not found:
        return Customization()
    return Customization(
        bool(found.model_serializers),
        any(one.info.mode != "after" for one in found.model_validators.values()),
        any(one.info.mode != "after" for one in found.field_validators.values()),
        bool(found.root_validators),
        bool(found.field_validators or found.validators or found.field_serializers or found.computed_fields),
        frozenset(name for one in found.field_serializers.values() for name in one.info.fields),
    )


def validator_of(schema: Any, config: CoreConfig) -> SchemaValidator:
    """Without the private option, a model inside the schema would keep its own validator and ignore our changes."""
    return SchemaValidator(schema, config, _use_prebuilt=False)


def serializer_of(schema: Any, config: CoreConfig) -> SchemaSerializer:
    """It needs the private option for the same reason as `validator_of`."""
    return SchemaSerializer(schema, config, _use_prebuilt=False)


def adapter_of(annotation: Any) -> TypeAdapter[Any]:
    """Taking `typing.TypedDict` on Python 3.11 needs the private schema generator. No other annotation touches it."""
    try:
        return _configured(annotation)
    except PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
    return _configured(Annotated[annotation, GetPydanticSchema(_taking_typed_dicts)])


def _configured(annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation, config=_CONFIG)
    except PydanticUserError as error:
        if error.code != "type-adapter-config-unused":
            raise
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return TypeAdapter(annotation)  # A model has its own config.
    # A dataclass takes our config only if it is inside something else, such as a list or this alias.
    return TypeAdapter(typing_extensions.TypeAliasType("Payload", annotation), config=_CONFIG)  # type: ignore[arg-type]


def _taking_typed_dicts(source: Any, handler: Any) -> Any:
    """Before Python 3.12, Pydantic takes only the TypedDict of typing_extensions. This hands it one, at any depth."""
    generator = handler._generate_schema  # It was made for this one type, so it is safe to change.
    generator.__class__ = _backporting(generator.__class__)
    return handler(source)


@cache
def _backporting(base: Any) -> type:
    def typed_dict_schema(self: object, *classes: Any) -> Any:
        return base._typed_dict_schema(self, *map(_backported, classes))

    with warnings.catch_warnings(action="ignore"):  # Pydantic warns of any subclass of its generator.
        return type("Backporting", (base,), {"__slots__": (), "_typed_dict_schema": typed_dict_schema})


@cache
def _backported(cls: Any) -> Any:
    if type(cls).__module__ != "typing" or not isinstance(cls, type):
        return cls
    hints = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    for name, hint in hints.items():
        if get_origin(hint) not in (Required, NotRequired) and name in cls.__optional_keys__:  # type: ignore[attr-defined]
            hints[name] = NotRequired[hint]
    make: Any = typing_extensions.TypedDict
    twin = make(cls.__name__, hints)
    twin.__module__, twin.__doc__ = cls.__module__, cls.__doc__
    return twin
