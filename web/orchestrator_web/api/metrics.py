"""GET /metrics."""

from flask import Blueprint, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from orchestrator.client.metrics import MetricsCollector
from orchestrator_web.endpoints import endpoint, engine, needs
from orchestrator_web.http.access import reports_outages

routes = Blueprint("metrics", __name__)


@routes.get("/metrics")
@reports_outages
@needs("viewer", redacted=True)
@endpoint("Fleet", {200: None})
def metrics() -> Response:
    """The whole cluster's metrics, in Prometheus's text format."""
    return Response(generate_latest(MetricsCollector(engine())), content_type=CONTENT_TYPE_LATEST)
