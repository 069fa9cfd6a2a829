"""Reads a request's query string, headers and body into Pydantic models, and words the refusals."""

import json
from typing import Any, NoReturn, TypeVar, get_origin

from flask import request
from pydantic import BaseModel, ValidationError

from orchestrator.authoring.payloads.numbers import parse_float
from orchestrator.model.bounds import MAX_PAYLOAD_DEPTH
from orchestrator.model.errors import Invalid, TooLarge, nearest
from orchestrator_web.http.problems import MAX_REQUEST_BYTES

Model = TypeVar("Model", bound=BaseModel)


def raw_body() -> bytes:
    request.max_content_length = MAX_REQUEST_BYTES
    return request.get_data()


def body() -> Any:
    """The JSON in the request, or None. The content type does not matter: the guard keeps other sites' forms out."""
    data = raw_body()
    try:
        return json.loads(data, parse_float=parse_float, parse_constant=_not_json) if data.strip() else None
    except RecursionError:
        raise TooLarge(f"The body is nested deeper than the limit of {MAX_PAYLOAD_DEPTH} levels.", "body") from None
    except ValueError as error:
        raise Invalid(f"The body must be JSON, but it cannot be read: {error}.", "body") from None


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"JSON has no {constant}")


def read_query(model: type[Model]) -> Model:
    lists = {field.alias for field in model.model_fields.values() if get_origin(field.annotation) is list}
    values: dict[str, object] = {}
    for name, given in request.args.lists():
        if name not in lists and len(given) > 1:
            raise Invalid(f"The parameter {name!r} is given {len(given)} times. Give it once.", name)
        values[name] = given if name in lists else given[0]
    return checked(model, values, "query parameter")


def read_headers(model: type[Model]) -> Model:
    names = (field.alias or name for name, field in model.model_fields.items())
    return checked(model, {name: request.headers[name] for name in names if name in request.headers}, "header")


def checked(model: type[Model], value: object, part: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        found = error.errors(include_url=False, include_input=False)
    # A misspelt name also shows up as a missing one, and is the more useful of the two.
    first = next((each for each in found if each["type"] == "extra_forbidden"), found[0])
    field = ".".join(map(str, first["loc"]))
    known = [info.alias or name for name, info in model.model_fields.items()]
    if first["type"] == "extra_forbidden":
        hint = nearest(field, known) or f" The known ones are {', '.join(known)}."
        raise Invalid(f"There is no {part} {field!r}.{hint}", field)
    if first["type"] == "missing":
        raise Invalid(f"The {part} {field!r} is required.", field)
    if first["type"] == "model_type" and not field:
        raise Invalid(f"The body must be a JSON object. Its fields are {', '.join(known)}.", "body")
    if first["type"].startswith("time_delta"):
        raise Invalid(f"The {part} {field!r} must be a number of seconds, or ISO 8601 such as PT5M.", field)
    what = f"{part} {field!r}" if field else "request"
    raise Invalid(f"The {what} is wrong: {first['msg'].removeprefix('Value error, ').rstrip('.')}.", field or None)
