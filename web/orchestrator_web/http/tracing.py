"""Puts a span around each request."""

from contextlib import ExitStack

from flask import Blueprint, Flask, Response, g, request

from orchestrator.client.serving import fail_span, request_span

_POLLED = ("/metrics", "/health")


def trace_requests(scope: Flask | Blueprint) -> None:
    scope.before_request(_begin_span)
    scope.after_request(_note_status)
    scope.teardown_request(_end_span)


def _begin_span() -> None:
    rule = request.url_rule
    if rule is None or rule.rule.endswith(_POLLED) or "orchestrator_span" in g:
        return
    if around := request_span(request.method, rule.rule, request.headers):  # type: ignore[arg-type]
        g.orchestrator_trace = ExitStack()
        g.orchestrator_span = g.orchestrator_trace.enter_context(around)


def _note_status(response: Response) -> Response:
    if span := g.get("orchestrator_span"):
        span.set_attribute("http.response.status_code", response.status_code)
        if response.status_code >= 500:
            fail_span(span, str(response.status_code))
    return response


def _end_span(_: BaseException | None) -> None:
    if g.pop("orchestrator_span", None):
        g.pop("orchestrator_trace").close()
