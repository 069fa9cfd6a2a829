"""What can be started, who does the work, and whether all is well."""

from typing import Any, Literal

from flask import Blueprint, Response

from orchestrator.client.views import Fleet, Health
from orchestrator.model import documents
from orchestrator.model.spec import Definition, Kind
from orchestrator_web import guard
from orchestrator_web.endpoints import Shape, endpoint, engine, reply

TAG = "Fleet"

routes = Blueprint("fleet", __name__)
probe = Blueprint("probe", __name__)


class Defined(Shape):
    name: str
    kind: Literal["workflow", "task"]
    task_queue: str
    description: str
    parameters: list[str]
    input_schema: dict[str, Any]
    """JSON Schema of the arguments, as one object."""
    signals: dict[str, Any]
    """JSON Schema of each signal's payload."""


@routes.get("/definitions")
@endpoint(TAG, {200: list[Defined]})
def definitions() -> list[Defined]:
    """The workflows and tasks that workers have recorded."""
    return [_defined(definition) for _, definition in sorted(engine().catalog.definitions().items())]


@routes.get("/fleet")
@endpoint(TAG, {200: Fleet})
def fleet() -> Fleet:
    """Queues, workers, the reaper, blocked runs and limits."""
    return engine().fleet()


@probe.get("/health")
@guard.public
@endpoint(TAG, {200: Health, 503: Health})
def health() -> Response:
    """Checks the database, the broker, the queues and the reaper.

    503 only without the database. A caller without the token gets only the status.
    """
    found = engine().health()
    return reply(found if guard.is_trusted() else {"status": found.status}, 503 if found.status == "down" else 200)


def _defined(definition: Definition) -> Defined:
    return Defined(
        name=definition.spec.action,
        kind="task" if definition.spec.kind is Kind.TASK else "workflow",
        task_queue=definition.spec.queue,
        description=definition.doc,
        parameters=definition.parameters,
        input_schema=documents.parse(definition.schema),
        signals={name: documents.parse(schema) for name, schema in definition.signals.items()},
    )
