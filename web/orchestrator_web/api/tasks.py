"""Ending a task that has handed its work out, by its token."""

from typing import Any

from flask import Blueprint
from pydantic import Field

from orchestrator.client.credentials import Credentials
from orchestrator.model.failure import MAX_TEXT
from orchestrator_web.endpoints import Shape, endpoint, engine, needs
from orchestrator_web.http import access

TAG = "Task"

routes = Blueprint("tasks", __name__)


class TaskResult(Shape):
    result: Any = None


class TaskFailure(Shape):
    message: str = Field(max_length=MAX_TEXT)
    retry: bool = True
    """With false, the step fails at once, and is taken to have had no effect."""


class TaskProgress(Shape):
    progress: Any = None


class TaskEnded(Shape):
    changed: bool
    """False if the attempt had already ended in this way."""


class TaskWanted(Shape):
    wanted: bool
    """False if the attempt is over or its run is stopping, so that the work should stop."""


@routes.post("/tasks/<token>/complete")
@needs("client", scoped=True, redacted=True)
@endpoint(TAG, {200: TaskEnded}, 404, 409)
def complete_task(token: str, json: TaskResult) -> TaskEnded:
    """Give a task that has handed its work out its result."""
    return TaskEnded(changed=engine().complete_task(_own(token), json.result))


@routes.post("/tasks/<token>/fail")
@needs("client", scoped=True, redacted=True)
@endpoint(TAG, {200: TaskEnded}, 404, 409)
def fail_task(token: str, json: TaskFailure) -> TaskEnded:
    """Fail the attempt of a task that has handed its work out."""
    return TaskEnded(changed=engine().fail_task(_own(token), json.message, retry=json.retry))


@routes.post("/tasks/<token>/heartbeat")
@needs("client", scoped=True, redacted=True)
@endpoint(TAG, {200: TaskWanted}, 404)
def heartbeat_task(token: str, json: TaskProgress) -> TaskWanted:
    """Say that the work which a task has handed out goes on. The body is optional."""
    return TaskWanted(wanted=engine().heartbeat_task(_own(token), json.progress))


def _own(token: str) -> str:
    if access.is_limited():
        access.require_workflows(Credentials(engine()).workflows_of_task(token))
    return token
