"""Makes Pydantic's TypeAdapter for an annotation.

Taking `typing.TypedDict` on Python 3.11 needs Pydantic's private schema generator. No other annotation touches it.
"""

import warnings
from functools import cache
from typing import Annotated, Any, NotRequired, Required, get_origin, get_type_hints

import typing_extensions
from pydantic import BaseModel, ConfigDict, GetPydanticSchema, PydanticUserError, TypeAdapter

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


def adapter_of(annotation: Any) -> TypeAdapter[Any]:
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
        return TypeAdapter(annotation)  # a model has its own config
    # Under an alias a dataclass takes ours, as it does inside a list.
    return TypeAdapter(typing_extensions.TypeAliasType("Payload", annotation), config=_CONFIG)  # type: ignore[arg-type]


def _taking_typed_dicts(source: Any, handler: Any) -> Any:
    """Before Python 3.12, Pydantic takes only the TypedDict of typing_extensions. This hands it one, at any depth."""
    generator = handler._generate_schema  # it was made for this one type
    generator.__class__ = _backporting(generator.__class__)
    return handler(source)


@cache
def _backporting(base: Any) -> type:
    def typed_dict_schema(self: object, *classes: Any) -> Any:
        return base._typed_dict_schema(self, *map(_backported, classes))

    with warnings.catch_warnings(action="ignore"):  # Pydantic warns of any subclass of its generator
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
