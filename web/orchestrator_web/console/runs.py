"""The list of runs. Its filters, order and page are all in its address."""

from flask import Response, request

from orchestrator.client.filters import Filters
from orchestrator.model.errors import Invalid
from orchestrator_web.console.pages import render
from orchestrator_web.console.workflows import workflows
from orchestrator_web.endpoints import engine, needs
from orchestrator_web.http import problems
from orchestrator_web.http.searching import within_reach

PAGE_SIZE = 50
NEWEST_FIRST = "StartTime DESC"


@needs("viewer", scoped=True, redacted=True)
def page() -> Response:
    given = {name: value.strip() for name, value in request.args.items() if value.strip()}
    query, status, sort = given.get("query"), given.get("status"), given.get("sort", NEWEST_FIRST)
    filters = Filters(
        workflow_type=given.get("type"),
        workflow_id=given.get("id"),
        blocked="blocked" in given,
        in_doubt="doubt" in given,
    )
    filters = within_reach(filters, query, sort)
    shown = {"given": given, "sort": sort, "types": list(workflows())}
    try:
        counts = engine().counts_by_status(query, **filters)
        filters["status"] = status
        found = engine().list(query, sort=sort, limit=PAGE_SIZE, cursor=given.get("cursor"), **filters)
    except Invalid as error:
        position = getattr(error, "position", None) if error.field == "query" else None
        return render("runs", problems.status_of(error), **shown, problem=error, position=position)
    return render("runs", **shown, problem=None, counts=counts, found=found)
