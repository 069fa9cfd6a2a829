"""Starting a workflow from a request that its client may repeat."""

from hashlib import sha256
from typing import Any

from flask import Response
from pydantic import BaseModel

from orchestrator import AlreadyStarted, RunHandle, Step
from orchestrator_web.endpoints import Shape, engine, reply


class SampleRun(Shape):
    workflow_id: str
    run_id: str | None


def accepted(run: RunHandle[Any]) -> Response:
    return reply(SampleRun(workflow_id=run.workflow_id, run_id=run.run_id), 202)


def start_once(call: Step[Any], request: BaseModel) -> Response:
    """For a workflow whose id has the request's id: a repeat gets the first run, and another use of the id a 409."""
    key = sha256(request.model_dump_json().encode()).hexdigest()
    try:
        return accepted(engine().start(call, idempotency_key=key, if_closed="reject"))
    except AlreadyStarted as taken:
        message = "A different request has used this requestId. Choose a new one."
        raise AlreadyStarted(message, taken.workflow_id, taken.run_id) from None
