"""An operator's verbs on one run."""

from typing import Annotated, Any

import msgspec
from flask import Blueprint, Response
from pydantic import Field

from orchestrator.client.handle import NO_RESULT, RunHandle
from orchestrator.model.failure import MAX_TEXT
from orchestrator.model.state import Tag
from orchestrator_web.endpoints import Shape, endpoint, needs, reply, run_of

TAG = "Mend"

routes = Blueprint("operations", __name__)

Reason = Annotated[str | None, Field(max_length=MAX_TEXT, description="Why. It is kept in the run's history.")]


class Target(Shape):
    workflow_id: str
    run_id: str | None = None
    """Act only if this run, or one that took over from it, is the current one."""
    reason: Reason = None

    def handle(self) -> RunHandle[Any]:
        return run_of(self.workflow_id, self.run_id)


class RetryTarget(Target):
    node: str | None = None
    """By default, every node that has failed, is backing off or is blocked."""


class SkipTarget(Target):
    node: str


class SkipResult(Shape):
    result: Any = None
    """With a result, even null, the run goes on with it. Without, whatever needs the node is skipped too."""


class DoubtTarget(Target):
    run_id: str | None = None
    """By default, the latest run if it is in doubt, and otherwise the only earlier run that is."""
    node: str | None = None
    """By default, every step in doubt."""


class FoundResult(Shape):
    result: Any = None
    """What the step returned, for an undo that needs it."""


class Undoing(Shape):
    workflow_id: str
    """The workflow that runs the undos. The doubt is closed once it has completed."""
    run_id: str | None


class Dismissed(Shape):
    workflow_id: str
    dismissed: int
    """How many steps were in doubt, and no longer are."""


class Changed(Shape):
    workflow_id: str
    changed: bool
    """False if the run was closed, or in that state already."""
    detail: str


class TagChanges(Shape):
    tags: dict[str, Any]
    """Text, numbers or booleans."""


class Tagged(Shape):
    workflow_id: str
    tags: dict[str, Tag]
    """All that the run now has."""


class Mended(Shape):
    workflow_id: str
    run_id: str | None
    """The run that goes on. It is a new one if the old one had closed."""


class ResetPoint(Shape):
    node: str | None = None
    event_id: int | None = None
    """An activity's resetEventId. Give this or `node`."""
    reason: Reason = None
    dry_run: bool = False
    redeliver: bool = True
    """Whether signals that the discarded gates had consumed are delivered again."""
    repeat_standing: bool = False
    """Consent to repeating steps whose undo has not run. A dry run lists them as `standing`."""


class ResetRequest(ResetPoint):
    workflow_id: str
    run_id: str | None = None
    """The run to copy from. By default, the latest."""


class ResetResult(Shape):
    workflow_id: str
    run_id: str | None
    """The new run. Null for a dry run."""
    from_run_id: str
    terminates: str | None
    """The open run that the reset ends."""
    afresh: list[str]
    """Nodes that start again, with new idempotency keys."""
    resumed: list[str]
    """Unfinished nodes that go on, with the same keys."""
    kept: list[str]
    undone: list[str]
    """Nodes that start again because their undo has run."""
    standing: list[str]
    """Steps that start again although their undo has not run. That needs `repeatStanding`."""
    signals: list[str]
    """Consumed before, and delivered again."""
    moved_children: list[str]
    terminated_children: list[str]


@routes.post("/cancel")
@needs("operator", scoped=True, redacted=True)
@endpoint(TAG, {202: Changed, 200: Changed}, 404)
def cancel(query: Target) -> Response:
    """Stop a run, and undo what it did.

    202 once the cancel is stored. 200 if the run is closed or already stopping, which changes nothing.
    """
    changed = query.handle().cancel(query.reason)
    answer = _changed(query, changed, "ends CANCELED once its steps are undone", "is closed or already stopping")
    return reply(answer, 202 if changed else 200)


@routes.post("/tag")
@needs("operator", scoped=True, redacted=True)
@endpoint(TAG, {200: Tagged}, 404, 409)
def tag(query: Target, json: TagChanges) -> Tagged:
    """Set tags of an open or closed run. Null removes one."""
    return Tagged(workflow_id=query.workflow_id, tags=query.handle().tag(json.tags, query.reason))


@routes.post("/terminate")
@needs("operator", scoped=True, redacted=True)
@endpoint(TAG, {200: Changed}, 404)
def terminate(query: Target) -> Changed:
    """End a run at once, and undo nothing."""
    query.handle().terminate(query.reason)
    return Changed(workflow_id=query.workflow_id, changed=True, detail="The run is TERMINATED.")


@routes.post("/pause")
@needs("operator", scoped=True, redacted=True)
@endpoint(TAG, {200: Changed}, 404, 409)
def pause(query: Target) -> Changed:
    """Start no more of a run's tasks or children."""
    return _changed(query, query.handle().pause(query.reason), "is paused", "is already paused")


@routes.post("/resume")
@needs("operator", scoped=True, redacted=True)
@endpoint(TAG, {200: Changed}, 404, 409)
def resume(query: Target) -> Changed:
    """Let a paused run go on."""
    return _changed(query, query.handle().resume(query.reason), "goes on", "is not paused")


@routes.post("/retry")
@needs("operator", scoped=True, redacted=True)
@endpoint(TAG, {200: Mended}, 404, 409)
def retry(query: RetryTarget) -> Mended:
    """Try a failed or backing-off node now."""
    return Mended(workflow_id=query.workflow_id, run_id=query.handle().retry(query.node, query.reason).run_id)


@routes.post("/skip")
@needs("operator", scoped=True, redacted=True)
@endpoint(TAG, {200: Mended}, 404, 409)
def skip(query: SkipTarget, json: SkipResult) -> Mended:
    """Skip a node, or give it a result. The body is optional."""
    result = json.result if "result" in json.model_fields_set else NO_RESULT
    return Mended(workflow_id=query.workflow_id, run_id=query.handle().skip(query.node, result, query.reason).run_id)


@routes.post("/undo")
@needs("operator", scoped=True, redacted=True)
@endpoint(TAG, {202: Undoing}, 404, 409)
def undo(query: DoubtTarget, json: FoundResult) -> Response:
    """Run the undos of a closed run's steps in doubt, in a run of their own. The body is optional."""
    result = json.result if "result" in json.model_fields_set else NO_RESULT
    undoing = query.handle().undo(query.node, result, query.reason)
    return reply(Undoing(workflow_id=undoing.workflow_id, run_id=undoing.run_id), 202)


@routes.post("/dismiss")
@needs("operator", scoped=True, redacted=True)
@endpoint(TAG, {200: Dismissed}, 404, 409)
def dismiss(query: DoubtTarget) -> Dismissed:
    """Close the doubt over a closed run's steps, and run no undo."""
    return Dismissed(workflow_id=query.workflow_id, dismissed=query.handle().dismiss(query.node, query.reason))


@routes.post("/reset")
@needs("operator", scoped=True, redacted=True)
@endpoint(TAG, {200: ResetResult}, 404, 409)
def reset(json: ResetRequest) -> ResetResult:
    """Run a workflow again from one of its nodes, as a new run."""
    return reset_run(run_of(json.workflow_id, json.run_id), json)


def reset_run(run: RunHandle[Any], at: ResetPoint) -> ResetResult:
    report = run.reset(
        at.node,
        event_id=at.event_id,
        reason=at.reason,
        dry_run=at.dry_run,
        redeliver=at.redeliver,
        repeat_standing=at.repeat_standing,
    )
    return ResetResult(**msgspec.structs.asdict(report))


def _changed(target: Target, changed: bool, now: str, already: str) -> Changed:
    detail = f"The run {now}." if changed else f"The run {already}. Nothing changed."
    return Changed(workflow_id=target.workflow_id, changed=changed, detail=detail)
