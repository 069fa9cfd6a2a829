"""What can be started, who does the work, and whether all is well."""

from flask import Blueprint, Response

from orchestrator.client.fleet_views import DefinitionView, Fleet, Health
from orchestrator_web import guard
from orchestrator_web.endpoints import endpoint, engine, reply

TAG = "Fleet"

routes = Blueprint("fleet", __name__)
probe = Blueprint("probe", __name__)


@routes.get("/definitions")
@endpoint(TAG, {200: list[DefinitionView]})
def definitions() -> list[DefinitionView]:
    """The workflows and tasks that workers have recorded."""
    return [DefinitionView.of(definition) for _, definition in sorted(engine().catalog.definitions().items())]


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
