"""Checks requests and describes them in OpenAPI, with spectree. Every use of its internals is in this file.

Each class says why the stock one will not do. tests/web/test_adapters.py fails if what they rely on changes.
"""

from collections.abc import Callable
from typing import Any

import spectree
from flask import request
from pydantic import BaseModel
from spectree.plugins.flask_plugin import FlaskPlugin

from orchestrator.model.errors import Invalid
from orchestrator.version import __version__
from orchestrator_web.http.parsing import body, checked, raw_body, read_headers, read_query
from orchestrator_web.http.problems import Problem
from orchestrator_web.http.replies import reply


class _Plugin(FlaskPlugin):
    """The stock plugin takes a body that it cannot read for an empty one, and reads a streamed reply to its end."""

    def validate(self, func: Any, query: Any, json: Any, form: Any, headers: Any, *_: Any, **path: Any) -> Any:
        if not json and request.method == "POST" and raw_body().strip() not in (b"", b"{}", b"null"):
            raise Invalid(f"{request.path} takes no body. Give its parameters in the URL.", "body")
        if query:
            path["query"] = read_query(query)
        if headers:
            path["headers"] = read_headers(headers)
        if "json" in func.__annotations__:
            given = body()
            path["json"] = checked(json, {} if given is None else given, "field")
        result = func(**path)
        return reply(result) if isinstance(result, BaseModel | list) else result


class _Specification(spectree.SpecTree):
    """The stock one describes only the first app that asks."""

    def for_current_app(self) -> dict[str, Any]:
        # spectree removes nested definitions as it collects them, so they are kept here for the next app.
        self.models |= self._get_model_definitions()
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


def declare(
    view: Callable[..., Any], tag: str, replies: dict[int, Any], reads: type[BaseModel] | None
) -> Callable[..., Any]:
    responses = spectree.Response(**{f"HTTP_{status}": model for status, model in sorted(replies.items())})
    checked_view: Callable[..., Any] = specification.validate(
        json=reads, resp=responses, tags=[tag], operation_id=view.__name__
    )(view)
    return checked_view
