"""Declares endpoints. One set of Pydantic models checks a request and describes it in OpenAPI."""

import json
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, get_origin
from urllib.parse import quote, urlencode

import spectree
from flask import Response, g, request
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import to_json
from spectree.plugins.flask_plugin import FlaskPlugin

from orchestrator.client.engine import Orchestrator
from orchestrator.model.bounds import MAX_PAYLOAD_DEPTH
from orchestrator.model.errors import Invalid, TooLarge, nearest
from orchestrator.version import __version__
from orchestrator_web.problems import MAX_REQUEST_BYTES, Problem

Model = TypeVar("Model", bound=BaseModel)
View = Callable[..., Any]


class Shape(BaseModel):
    """A query string, a body or a reply. A misspelt name is refused: ignoring `dryrun` would do harm."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
    )


def engine() -> Orchestrator:
    """The engine that serves this request."""
    found: Orchestrator = g.orchestrator
    return found


def reply(value: object, status: int = 200) -> Response:
    return Response(to_json(value, by_alias=True) + b"\n", status, mimetype="application/json")


def page(items: object, cursor: object | None) -> Response:
    """A list, with the address of its next page in a Link header."""
    response = reply(items)
    if cursor is not None:
        query = [pair for pair in request.args.items(multi=True) if pair[0] != "cursor"]
        path = quote(request.script_root + request.path)
        response.headers["Link"] = f'<{path}?{urlencode([*query, ("cursor", cursor)])}>; rel="next"'
    return response


def raw_body() -> bytes:
    request.max_content_length = MAX_REQUEST_BYTES
    return request.get_data()


def body() -> Any:
    """The JSON in the request, or None. The content type does not matter: the guard keeps other sites' forms out."""
    data = raw_body()
    try:
        return json.loads(data, parse_constant=_not_json) if data.strip() else None
    except RecursionError:
        raise TooLarge(f"The body is nested deeper than the limit of {MAX_PAYLOAD_DEPTH} levels.", "body") from None
    except ValueError as error:
        raise Invalid(f"The body must be JSON, but it cannot be read: {error}.", "body") from None


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"JSON has no {constant}")


def _query(model: type[Model]) -> Model:
    lists = {field.alias for field in model.model_fields.values() if get_origin(field.annotation) is list}
    values: dict[str, object] = {}
    for name, given in request.args.lists():
        if name not in lists and len(given) > 1:
            raise Invalid(f"The parameter {name!r} is given {len(given)} times. Give it once.", name)
        values[name] = given if name in lists else given[0]
    return _checked(model, values, "query parameter")


def _headers(model: type[Model]) -> Model:
    names = (field.alias or name for name, field in model.model_fields.items())
    return _checked(model, {name: request.headers[name] for name in names if name in request.headers}, "header")


def _checked(model: type[Model], value: object, part: str) -> Model:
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


class _Plugin(FlaskPlugin):
    """The stock plugin takes a body that it cannot read for an empty one, and reads a streamed reply to its end."""

    def validate(self, func: Any, query: Any, json: Any, form: Any, headers: Any, *_: Any, **path: Any) -> Any:
        if not json and request.method == "POST" and raw_body().strip() not in (b"", b"{}", b"null"):
            raise Invalid(f"{request.path} takes no body. Give its parameters in the URL.", "body")
        if query:
            path["query"] = _query(query)
        if headers:
            path["headers"] = _headers(headers)
        if "json" in func.__annotations__:
            given = body()
            path["json"] = _checked(json, {} if given is None else given, "field")
        result = func(**path)
        return reply(result) if isinstance(result, BaseModel | list) else result


class _Specification(spectree.SpecTree):
    """The stock one describes only the first app that asks."""

    def for_current_app(self) -> dict[str, Any]:
        self.models |= self._get_model_definitions()  # which takes them out of the models that held them
        return self._generate_spec()


specification = _Specification(
    backend=_Plugin,
    mode="strict",
    title="Orchestrator",
    version=__version__,
    description="Start, inspect and mend durable workflows. Errors are RFC 9457 problem documents.",
    validation_error_status=400,
    validation_error_model=Problem,
    naming_strategy=lambda model: model.__name__,
    nested_naming_strategy=lambda _parent, child: child,
)


def endpoint(
    tag: str, replies: dict[int, Any], *problems: int, reads: type[BaseModel] | None = None
) -> Callable[[View], View]:
    """Check a view's `query`, `headers` and `json` parameters by their annotations, and list it in OpenAPI.

    `replies` has the model for each status. `reads` describes a body that the view reads itself.
    """
    models = {**dict.fromkeys((*problems, 401, 403, 413, 503), Problem), **replies}

    def declare(view: View) -> View:
        responses = spectree.Response(**{f"HTTP_{status}": model for status, model in sorted(models.items())})
        declared: View = specification.validate(json=reads, resp=responses, tags=[tag], operation_id=view.__name__)(
            view
        )
        return declared

    return declare
