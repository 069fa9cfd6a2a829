"""What an operator does to a run. A GET shows the form that asks first, and a POST acts."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from flask import Response, request, url_for

from orchestrator.client.handle import NO_RESULT, RunHandle
from orchestrator.client.serving import new_id
from orchestrator.model import documents
from orchestrator.model.errors import Conflict, Invalid
from orchestrator.model.state import Status
from orchestrator_web.console.forms import Form, parse_json
from orchestrator_web.console.pages import ask
from orchestrator_web.endpoints import engine, needs, run_of

Handle = RunHandle[Any]


@dataclass(frozen=True)
class Verb:
    button: str
    done: str
    effect: str
    apply: Callable[[Handle], object]
    destructive: bool = False
    for_doubt: bool = False


def _reason() -> str | None:
    return request.form.get("reason", "").strip() or None


def _cancel(handle: Handle) -> None:
    if not handle.cancel(_reason()):
        raise Conflict("This run has already closed or is stopping, so nothing was changed.")


def _skip(handle: Handle) -> None:
    node, result = request.args.get("node", ""), request.form.get("result", "").strip()
    if result:
        handle.skip(node, parse_json(result, "Result"), _reason())
    else:
        handle.skip(node, reason=_reason())


def _undo(handle: Handle) -> None:
    result = request.form.get("result", "").strip()
    handle.undo(request.args.get("node"), parse_json(result, "Result") if result else NO_RESULT, _reason())


def _dismiss(handle: Handle) -> None:
    if not handle.dismiss(request.args.get("node"), _reason()):
        raise Conflict("That is no longer in doubt, so nothing was changed.")


VERBS = {
    "pause": Verb(
        "Pause",
        "Paused",
        "No more tasks or children start. Running tasks finish. Timers, signals and the run's timeout go on.",
        lambda handle: handle.pause(_reason()),
    ),
    "resume": Verb("Resume", "Resumed", "The steps that the pause held back start now.", lambda h: h.resume(_reason())),
    "cancel": Verb(
        "Cancel run",
        "Cancel requested",
        "No more steps start, and the children that it waits for are canceled. Steps that have an undo are undone.",
        _cancel,
        destructive=True,
    ),
    "terminate": Verb(
        "Terminate",
        "Terminated",
        "The run ends at once. Nothing is undone, and the results of running tasks are thrown away.",
        lambda handle: handle.terminate(_reason()),
        destructive=True,
    ),
    "retry": Verb(
        "Retry",
        "Retrying",
        "A step that is backing off or blocked is tried now. For one that has failed, a new run goes on from it.",
        lambda handle: handle.retry(request.args.get("node"), _reason()),
    ),
    "skip": Verb(
        "Skip",
        "Skipped",
        "With a result, the run goes on as if the step had given it. Without one, whatever needs the step is "
        "skipped too. For a step that has failed, this makes a new run.",
        _skip,
        destructive=True,
    ),
    "undo": Verb(
        "Undo",
        "Undoing",
        "The undo runs in a workflow of its own, among this run's children. The doubt is closed once it succeeds.",
        _undo,
        destructive=True,
        for_doubt=True,
    ),
    "dismiss": Verb(
        "Dismiss",
        "Dismissed",
        "No undo runs. Do this if you have found that there was no effect, or if the effect is to stay.",
        _dismiss,
        destructive=True,
        for_doubt=True,
    ),
}


@needs("operator", scoped=True, redacted=True)
def act(workflow_id: str, verb: str) -> Response:
    handle, chosen = _pinned(workflow_id), VERBS[verb]

    def apply() -> None:
        # A run that was reset keeps its own steps in doubt, which can still be undone or dismissed.
        chosen.apply(handle if chosen.for_doubt and handle.row().info.in_doubt else _still_current(handle))

    return _on_run("act", handle, apply, name=verb, verb=chosen)


@needs("client", scoped=True, redacted=True)
def signal(workflow_id: str) -> Response:
    handle = _pinned(workflow_id)
    run = handle.row()
    definition = engine().catalog.definitions([run.workflow]).get(run.workflow)
    schemas = definition.signals if definition else {}
    names = list(dict.fromkeys([*handle.describe().awaited_signals, *schemas]))
    # The form names the signal that it showed, because the run may wait for another by the time that it is sent.
    name = request.form.get("chosen", request.args.get("name", names[0] if names else ""))
    form = Form(documents.parse(schemas.get(name, "{}")), "Payload")

    def send() -> None:
        chosen = name or request.form.get("name", "").strip()
        _still_current(handle).signal(chosen, form.value(request.form), idempotency_key=request.form.get("key"))

    return _on_run("signal", handle, send, names=names, name=name, form=form, key=new_id())


@needs("operator", scoped=True, redacted=True)
def reset(workflow_id: str) -> Response:
    handle, node = _pinned(workflow_id), request.args.get("node", "")
    preview = handle.reset(node, dry_run=True)
    # The checkbox consents only to the steps that the form named, and not to any that the run has done since.
    consent = sha256(repr(preview.standing).encode()).hexdigest()

    def apply() -> None:
        if preview.terminates not in (None, request.form.get("terminates")):
            raise Conflict("Another run of this workflow id has started since the preview. Check it again below.")
        if preview.standing and request.form.get("repeat") != consent:
            raise Conflict(
                "This reset repeats steps whose undo has not run. To go ahead, tick the box that names them."
            )
        redeliver = not preview.signals or "redeliver" in request.form
        handle.reset(node, reason=_reason(), redeliver=redeliver, repeat_standing=bool(preview.standing))

    return _on_run("reset", handle, apply, preview=preview, consent=consent)


def _pinned(workflow_id: str) -> Handle:
    if not request.args.get("run"):
        raise Invalid("An action needs the id of its run. Open the run, and choose the action there.", "run")
    return run_of(workflow_id, request.args["run"])


def _still_current(handle: Handle) -> Handle:
    """Refuse a run that has been reset. Its handle would act on the new run, which the operator has not seen."""
    run = handle.row()
    if run.info.next_run_id and run.status is not Status.CONTINUED_AS_NEW:
        raise Conflict("This run has been reset since the page showed it. Nothing was changed. Look at the new run.")
    return handle


def _on_run(template: str, handle: Handle, apply: Callable[[], object], **shown: object) -> Response:
    node = request.args.get("node")

    def submit() -> str:
        apply()
        return url_for(".run", workflow_id=handle.workflow_id, node=node)

    return ask(template, submit, run=handle.row(), node=node, **shown)
