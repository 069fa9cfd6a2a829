"""GET /metrics, and the span around each request."""

from contextlib import ExitStack

from flask import Blueprint, Flask, Response, g, request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from orchestrator.client.metrics import MetricsCollector
from orchestrator.runtime.observability import tracing
from orchestrator_web.endpoints import endpoint, engine

_POLLED = ("/metrics", "/health")

routes = Blueprint("metrics", __name__)


@routes.get("/metrics")
@endpoint("Fleet", {200: None})
def metrics() -> Response:
    """The whole cluster's metrics, in Prometheus's text format."""
    return Response(generate_latest(MetricsCollector(engine())), content_type=CONTENT_TYPE_LATEST)


def trace_requests(scope: Flask | Blueprint) -> None:
    scope.before_request(_begin_span)
    scope.after_request(_note_status)
    scope.teardown_request(_end_span)


def _begin_span() -> None:
    rule = request.url_rule
    if rule is None or rule.rule.endswith(_POLLED) or "orchestrator_span" in g:
        return
    if around := tracing.request(request.method, rule.rule, request.headers):  # type: ignore[arg-type]
        g.orchestrator_trace = ExitStack()
        g.orchestrator_span = g.orchestrator_trace.enter_context(around)


def _note_status(response: Response) -> Response:
    if span := g.get("orchestrator_span"):
        span.set_attribute("http.response.status_code", response.status_code)
        if response.status_code >= 500:
            tracing.fail(span, str(response.status_code))
    return response


def _end_span(_: BaseException | None) -> None:
    if g.pop("orchestrator_span", None):
        g.pop("orchestrator_trace").close()
