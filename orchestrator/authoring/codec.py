"""Turns values into JSON text and back, by their type annotations."""

from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError
from typing_extensions import TypeAliasType

from orchestrator.model.bounds import check_payload
from orchestrator.model.errors import DefinitionError, Invalid, TooLarge, nearest

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_EXACT = (str, int, bool, type(None))


class Schemas(GenerateJsonSchema):
    """Marks decimals, which JSON Schema would otherwise take any text for."""

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {**super().decimal_schema(schema), "format": "decimal"}


class Codec:
    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        try:
            try:
                return TypeAdapter(self.annotation, config=_CONFIG)
            except PydanticUserError as error:
                if error.code != "type-adapter-config-unused":
                    raise
                if isinstance(self.annotation, type) and issubclass(self.annotation, BaseModel):
                    return TypeAdapter(self.annotation)  # a model has its own config
                # Under an alias a dataclass takes ours, as it does inside a list.
                return TypeAdapter(TypeAliasType("Payload", self.annotation), config=_CONFIG)  # type: ignore[arg-type]
        except PydanticUserError as error:
            raise DefinitionError(
                f"{self.annotation!r} cannot be stored as JSON: {error.message.splitlines()[0]}"
            ) from None

    def dump(self, value: object, what: str) -> str:
        """The value as JSON. Refuses a value that would not come back equal."""
        adapter = self.adapter
        try:
            value = adapter.validator.validate_python(value, by_alias=True, by_name=True)
            document = adapter.serializer.to_json(value, by_alias=True, round_trip=True, warnings=False)
        except ValidationError as error:
            raise _invalid(error, what) from None
        except (PydanticSerializationError, ValueError) as error:
            if "depth exceeded" in str(error):
                raise TooLarge(f"The {what} is nested deeper than the limit of 100 levels.", what) from None
            hint = " `.out` may stand alone, or in a list or dict, but not in an object." * ("Pending" in str(error))
            raise Invalid(f"The {what} cannot be stored as JSON: {error}.{hint}", what) from None
        text = check_payload(document, what)
        if not (type(value) is self.annotation and self.annotation in _EXACT) and value is not None:
            back = self.load(document, f"{what}, once stored as JSON,")
            if back != value and not _same_instants(back, value):
                raise Invalid(
                    f"The {what} would not come back equal from JSON: its {type(value).__name__} would be "
                    f"read as a different {type(back).__name__}. Annotate it with its exact type, "
                    "and leave out NaN, infinities and secret or excluded fields.",
                    what,
                )
        return text

    def load(self, document: str | bytes, what: str) -> Any:
        try:
            return self.adapter.validator.validate_json(document, by_alias=True, by_name=True)
        except ValidationError as error:
            raise _invalid(error, what) from None


def _same_instants(back: Any, value: Any) -> bool:
    """Equality, except that a time in the hour that a zone repeats equals itself, which `==` denies."""
    if isinstance(value, datetime) and isinstance(back, datetime) and value.tzinfo and back.tzinfo:
        return value.astimezone(UTC) == back.astimezone(UTC)
    if type(back) is not type(value):
        return False
    if isinstance(value, BaseModel):
        return _same_instants(dict(back), dict(value))
    if is_dataclass(value):
        return all(_same_instants(getattr(back, f.name), getattr(value, f.name)) for f in fields(value))
    if isinstance(value, dict):
        return back.keys() == value.keys() and all(_same_instants(back[key], value[key]) for key in value)
    if isinstance(value, list | tuple):
        return len(back) == len(value) and all(map(_same_instants, back, value))
    return bool(back == value)


def _invalid(error: ValidationError, what: str) -> Invalid:
    first = error.errors(include_url=False, include_input=False)[0]
    field = ".".join(map(str, first["loc"]))
    where = f" at {field!r}" if field else ""
    return Invalid(f"The {what} is wrong{where}: {first['msg']}.", field or what)


@lru_cache(maxsize=2048)
def _shared(annotation: Any, _spelling: str) -> Codec:
    return Codec(annotation)


def codec_of(annotation: Any) -> Codec:
    try:
        return _shared(annotation, repr(annotation))  # unions are equal in any order, but do not decode alike
    except TypeError:
        return Codec(annotation)


ANY = Codec(Any)


def member(annotation: Any, name: str) -> tuple[str, Any]:
    """The JSON name and the annotation of an attribute."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        field = annotation.model_fields.get(name)
        if field is None:
            hint = nearest(name, annotation.model_fields)
            raise DefinitionError(f"{annotation.__name__} has no field {name!r}.{hint}")
        if "bytes" in repr(field.annotation) and annotation.model_config.get("ser_json_bytes") != "base64":
            raise DefinitionError(f"{annotation.__name__} stores {name!r} in its own encoding. Pass the whole model.")
        return field.serialization_alias or name, field.annotation
    if isinstance(annotation, type) and is_dataclass(annotation):
        types = {field.name: field.type for field in fields(annotation)}
        if name not in types:
            raise DefinitionError(f"{annotation.__name__} has no field {name!r}.{nearest(name, types)}")
        return name, types[name]
    if name in getattr(annotation, "_fields", ()):  # a named tuple is stored as an array
        return str(annotation._fields.index(name)), getattr(annotation, "__annotations__", {}).get(name, Any)
    if annotation in _EXACT:
        raise DefinitionError(f"A stored {annotation.__name__} has no field {name!r}.")
    return name, Any


def element(annotation: Any) -> Any:
    """The annotation of a list's items or a dict's values."""
    args = get_args(annotation)
    return args[-1] if args and get_origin(annotation) in (list, dict) else Any
