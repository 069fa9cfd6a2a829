"""The page of one run."""

from typing import Any

from flask import Response, request, url_for
from markupsafe import Markup
from msgspec.structs import replace

from orchestrator.client.handle import RunHandle
from orchestrator.drawing import captions, diagram, svg
from orchestrator.model import documents
from orchestrator.model.events import EventType
from orchestrator.model.spec import MarkSpec
from orchestrator.model.state import Node, Run, State
from orchestrator_web.console import display, selection
from orchestrator_web.console.pages import render
from orchestrator_web.console.timeline import AttemptStarts, Timeline
from orchestrator_web.endpoints import engine, needs, run_of
from orchestrator_web.http import access
from orchestrator_web.http.redaction import HIDDEN, for_user

PAGE_SIZE = 100
LINEAGE_SIZE = 8
EVENTS_FOR_ATTEMPTS = 5000


@needs("viewer", scoped=True, redacted=True)
def page(workflow_id: str) -> Response:
    run = run_of(workflow_id, request.args.get("run") or None).row()
    handle = engine().run(workflow_id, run.id)  # Every part of the page must show the same run.
    tab, cursor = request.args.get("tab", "graph"), request.args.get("cursor")
    shown: dict[str, object] = {}
    if tab == "history":
        newest_first = "oldest" not in request.args
        shown["events"] = handle.history(limit=PAGE_SIZE, cursor=cursor, newest_first=newest_first)
    elif tab == "children":
        shown["children"] = handle.children(
            workflow_type=access.current_user().workflows, limit=PAGE_SIZE, cursor=cursor
        )
    elif tab != "signals":
        tab = "timeline" if tab == "timeline" else "graph"
        shown = _steps(handle, run, tab)
    return render(
        f"run_{tab}",
        tab=tab,
        run=run,
        detail=handle.describe(),
        latest=engine().run(workflow_id).row(),
        stream=url_for(".changes", workflow=workflow_id, run=run.id, seen=run.version),
        **shown,
    )


def _steps(handle: RunHandle[Any], run: Run, tab: str) -> dict[str, object]:
    nodes = handle.outline()
    if not access.sees_payloads():
        nodes = [*map(_without_values, nodes)]
    drawn = diagram.of_run(nodes)
    chosen = selection.selected(drawn, nodes)
    shown: dict[str, object] = {"chosen": chosen, "diagram": drawn, "captions": captions}
    if tab == "timeline":
        shown["timeline"] = Timeline(drawn, run.started_at, run.closed_at or display.now(), _attempts(handle, nodes))
    else:
        current = (chosen.box, chosen.undo) if chosen and chosen.box else None
        shown["picture"] = Markup(svg.inline(drawn, selection.address, current))  # ElementTree has escaped its texts.
    if chosen is None:
        shown["input"] = for_user(handle.node("start", large=False)).input
        shown["result"] = documents.parse(run.result or "null") if access.sees_payloads() else None
        shown["same_id"] = same_id = f"WorkflowId = {display.literal(run.workflow_id)}"
        shown["lineage"] = engine().list(same_id, limit=LINEAGE_SIZE)
    elif chosen.node:
        shown["node"] = handle.node(chosen.node.spec.name, large=False)
    return shown


def _without_values(node: Node) -> Node:
    """A graph may have made its edges' conditions and its log lines from its input."""
    edges = tuple(replace(edge, when=edge.when and f'"{HIDDEN}"') for edge in node.spec.edges)
    spec = replace(node.spec, edges=edges)
    return replace(node, spec=replace(spec, log=HIDDEN) if isinstance(spec, MarkSpec) and spec.log else spec)


def _attempts(handle: RunHandle[Any], nodes: list[Node]) -> AttemptStarts:
    if not any(node.info.errors and node.state is not State.SKIPPED for node in nodes):
        return {}
    events = handle.history(limit=EVENTS_FOR_ATTEMPTS).items
    return {(e.node, e.attempt): display.micros(e.time) for e in events if e.type is EventType.STARTED and e.node}
