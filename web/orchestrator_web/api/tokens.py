"""Makes, lists and revokes tokens."""

from flask import Blueprint, Response

from orchestrator.client.json_graphs.graph_document import Duration
from orchestrator.client.tokens import NewToken, TokenView
from orchestrator.model.access import RoleName
from orchestrator_web.endpoints import Shape, endpoint, engine, needs, page, reply

TAG = "Access"

routes = Blueprint("tokens", __name__)


class TokenRequest(Shape):
    name: str
    role: RoleName
    expires_in: Duration | None = None
    """Seconds, or ISO 8601 such as P90D. By default, it lasts until it is revoked."""
    workflows: list[str] | None = None
    """It reaches only the runs of these. By default, it reaches all."""
    payloads: bool = True
    """Whether it sees payloads and the text of errors."""


@routes.post("/tokens")
@needs("admin")
@endpoint(TAG, {201: NewToken}, 409)
def create_token(json: TokenRequest) -> Response:
    """Make a token. Only this reply ever shows it."""
    made = engine().tokens.create(
        json.name, json.role, expires_in=json.expires_in, workflows=json.workflows, payloads=json.payloads
    )
    response = reply(made, 201)
    response.headers["Cache-Control"] = "no-store"
    return response


@routes.get("/tokens")
@needs("admin")
@endpoint(TAG, {200: list[TokenView]})
def list_tokens() -> Response:
    """List the tokens, with those that have expired or been revoked."""
    return page(engine().tokens.list(), None)


@routes.delete("/tokens/<name>")
@needs("admin")
@endpoint(TAG, {200: TokenView}, 400, 404)
def revoke_token(name: str) -> TokenView:
    """End a token, with its sessions and its open streams."""
    return engine().tokens.revoke(name)
