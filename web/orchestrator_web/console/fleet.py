"""The page of queues, workers, schedules, limits and the outbox."""

from functools import partial

from flask import Response, request, url_for

from orchestrator.client.views.base import Page
from orchestrator_web.console.pages import ask, render
from orchestrator_web.endpoints import engine, needs

SCHEDULES_ON_A_PAGE = 50


@needs("viewer", redacted=True)
def page() -> Response:
    schedules = engine().schedules.list(SCHEDULES_ON_A_PAGE + 1, request.args.get("cursor", ""))
    shown = schedules[:SCHEDULES_ON_A_PAGE]
    return render(
        "fleet",
        fleet=engine().fleet(),
        health=engine().health(),
        schedules=Page(items=shown, next_cursor=shown[-1].name if len(shown) < len(schedules) else None),
        flower_url=engine().settings.flower_url,
    )


@needs("operator", redacted=True)
def schedule(name: str, verb: str) -> Response:
    schedules = engine().schedules

    def submit() -> str:
        if verb == "run":
            return url_for(".run", workflow_id=schedules.run_now(name).workflow_id)
        if verb == "pause":
            schedules.pause(name, request.form.get("reason", "").strip() or None)
        else:
            schedules.resume(name)
        return url_for(".fleet")

    return ask("schedule", submit, schedule=schedules.describe(name), verb=verb)


@needs("operator", redacted=True)
def discard() -> Response:
    """Discard waiting messages. A missing parameter means an empty name, such as that of the default exchange."""
    exchange, routing_key = request.args.get("exchange", ""), request.args.get("key", "")
    act = partial(engine().outbox.discard, exchange=exchange, routing_key=routing_key)

    def submit() -> str:
        act()
        return url_for(".fleet")

    return ask("discard", submit, exchange=exchange, routing_key=routing_key, count=act(dry_run=True))
