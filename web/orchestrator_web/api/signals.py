"""Signals and updates."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any

from flask import Blueprint, Response
from pydantic import Field, RootModel

from orchestrator.client.serving import new_id
from orchestrator.model.errors import StillRunning
from orchestrator_web.endpoints import Shape, body, endpoint, needs, reply, run_of
from orchestrator_web.http.long_requests import long_poll

TAG = "Signal"
MAX_WAIT_SECONDS = 3600

routes = Blueprint("messages", __name__)

Wait = Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the answer.")]


class Payload(RootModel[Any]):
    """Any JSON value. No body means null."""


class Keyed(Shape):
    key: str | None = Field(None, alias="Idempotency-Key", description="A repeat with this key has no further effect.")


class OfRun(Shape):
    run_id: str | None = None
    """By default, the workflow id's latest run."""


class SignalOptions(OfRun):
    keep: bool = False
    """If no run is open, keep the signal for the next one."""


class UpdateOptions(OfRun):
    wait: Wait = 30


class Signalled(Shape):
    workflow_id: str
    signal: str


class Updated(Shape):
    workflow_id: str
    update: str
    idempotency_key: str
    """After a 202, repeat the request with this key to get the reply."""
    result: Any = None


def answer_within(wait: float, ask: Callable[[timedelta], Any]) -> list[Any]:
    """Return the answer in a list, which is empty if `ask` raised `StillRunning` for all of those seconds."""
    results = []

    def answered(seconds: float) -> bool:
        with suppress(StillRunning):
            results.append(ask(timedelta(seconds=seconds)))
        return bool(results)

    long_poll(wait, answered)
    return results


@routes.post("/workflows/<workflow_id>/signals/<name>")
@needs("client", scoped=True, redacted=True)
@endpoint(TAG, {202: Signalled}, 404, reads=Payload)
def send_signal(workflow_id: str, name: str, query: SignalOptions, headers: Keyed) -> Response:
    """Send a signal. The body is its payload."""
    run_of(workflow_id, query.run_id).signal(name, body(), idempotency_key=headers.key, keep=query.keep)
    return reply(Signalled(workflow_id=workflow_id, signal=name), 202)


@routes.post("/workflows/<workflow_id>/updates/<name>")
@needs("client", scoped=True, redacted=True)
@endpoint(TAG, {200: Updated, 202: Updated}, 404, 422, reads=Payload)
def send_update(workflow_id: str, name: str, query: UpdateOptions, headers: Keyed) -> Response:
    """Send an update to a script, and get its handler's reply.

    202 if the update is stored but not answered within `wait`. 422 if the handler refuses it.
    """
    run, payload = run_of(workflow_id, query.run_id), body()
    key = new_id() if headers.key is None else headers.key
    results = answer_within(query.wait, lambda timeout: run.update(name, payload, timeout, idempotency_key=key))
    answer = Updated(workflow_id=workflow_id, update=name, idempotency_key=key, result=next(iter(results), None))
    return reply(answer, 200 if results else 202)
