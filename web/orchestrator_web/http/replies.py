"""Makes JSON replies."""

from urllib.parse import quote, urlencode

from flask import Response, request
from pydantic_core import to_json

from orchestrator_web.http.redaction import for_user


def reply(value: object, status: int = 200) -> Response:
    return Response(to_json(for_user(value), by_alias=True) + b"\n", status, mimetype="application/json")


def page(items: object, cursor: object | None) -> Response:
    """A list, with the address of its next page in a Link header."""
    response = reply(items)
    if cursor is not None:
        query = [pair for pair in request.args.items(multi=True) if pair[0] != "cursor"]
        path = quote(request.script_root + request.path)
        response.headers["Link"] = f'<{path}?{urlencode([*query, ("cursor", cursor)])}>; rel="next"'
    return response
