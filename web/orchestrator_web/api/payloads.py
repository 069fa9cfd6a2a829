"""GET /payloads/{id}."""

from flask import Blueprint, Response

from orchestrator.client.reading import payloads
from orchestrator_web.endpoints import endpoint, engine, needs

routes = Blueprint("payloads", __name__)


@routes.get("/payloads/<payload_id>")
@needs("viewer")
@endpoint("Look", {200: None}, 404)
def payload(payload_id: str) -> Response:
    """The JSON of a large value, which a run's detail or graph shows as {"$payload": ID, "bytes": SIZE}."""
    return Response(payloads.as_json(engine().runtime, payload_id), content_type="application/json")
