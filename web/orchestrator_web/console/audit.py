"""The page of what operators have done."""

from typing import Any, get_args

from flask import Response, request

from orchestrator.client.audit import Action
from orchestrator_web.console.pages import render
from orchestrator_web.endpoints import engine, needs

PAGE_SIZE = 50


@needs("operator", redacted=True)
def page() -> Response:
    given: dict[str, Any] = {
        name: request.args.get(name, "").strip() or None for name in ("id", "actor", "verb", "cursor")
    }
    found = engine().audit(
        given["id"], actor=given["actor"], action=given["verb"], limit=PAGE_SIZE, cursor=given["cursor"]
    )
    return render("audit", found=found, given=given, actions=get_args(Action))
