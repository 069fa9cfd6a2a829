"""GET /audit."""

from flask import Blueprint, Response

from orchestrator.client.audit import Action, AuditView
from orchestrator_web.api.search import Paged
from orchestrator_web.endpoints import endpoint, engine, needs, page

routes = Blueprint("audit", __name__)


class AuditListing(Paged):
    workflow_id: str | None = None
    actor: str | None = None
    action: Action | None = None


@routes.get("/audit")
@needs("operator", redacted=True)
@endpoint("Access", {200: list[AuditView]})
def list_audit(query: AuditListing) -> Response:
    """List what operators have done, newest first. The list outlives the runs."""
    found = engine().audit(
        query.workflow_id, actor=query.actor, action=query.action, limit=query.limit, cursor=query.cursor
    )
    return page(found.items, found.next_cursor)
