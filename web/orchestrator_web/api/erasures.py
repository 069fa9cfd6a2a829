"""Erases runs."""

from contextlib import closing

from flask import Blueprint

from orchestrator.client.erasure import ErasureReport
from orchestrator_web.api.search import Matching
from orchestrator_web.endpoints import Shape, endpoint, engine, needs
from orchestrator_web.http.long_requests import Slot

TAG = "Retention"

routes = Blueprint("erasures", __name__)


class Trial(Shape):
    dry_run: bool = False


class ErasureRequest(Matching):
    everything: bool = False
    """Needed to erase all runs, with no query or filter."""
    dry_run: bool
    """Required, since erasing cannot be undone."""


@routes.delete("/workflows/<workflow_id>")
@needs("admin")
@endpoint(TAG, {200: ErasureReport}, 404, 409)
def erase_one(workflow_id: str, query: Trial) -> ErasureReport:
    """Erase every run of a workflow id, with its children and payloads."""
    return engine().run(workflow_id).erase(dry_run=query.dry_run)


@routes.post("/erasures")
@needs("admin")
@endpoint(TAG, {200: ErasureReport})
def erase_matching(json: ErasureRequest) -> ErasureReport:
    """Erase the runs that match, archived ones too."""
    with closing(Slot()):
        return engine().erase(json.query, everything=json.everything, dry_run=json.dry_run, **json.filters())
