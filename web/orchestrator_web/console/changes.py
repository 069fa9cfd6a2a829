"""Tells an open page that it is out of date. The page then asks for itself again."""

import time
from collections.abc import Generator

from flask import Response, request

from orchestrator.client.handle import RunHandle
from orchestrator.runtime.events.watcher import Watcher
from orchestrator_web import waiting
from orchestrator_web.endpoints import engine

CHANGED = "data: changed\n\n"
ONE_RUN_PAUSE = 0.15
ALL_RUNS_PAUSE = 1.0


def stream() -> Response:
    """Of one run, whose version the page gives as `seen`, or else of all."""
    if "workflow" not in request.args:
        return waiting.event_stream(_of_all(engine().runtime.watcher))
    handle = engine().run(request.args["workflow"], request.args.get("run"))
    return waiting.event_stream(_of_one(handle, request.args.get("seen", 0, int)))


def _of_all(watcher: Watcher) -> Generator[str | None, None, None]:
    with watcher.following(None) as changed:
        changed.set()  # something may have happened between the page and its stream
        while True:
            if changed.wait(waiting.LOOK_UP_SECONDS):
                changed.clear()
                yield CHANGED
                time.sleep(ALL_RUNS_PAUSE)
            yield None


def _of_one(handle: RunHandle[object], seen: int) -> Generator[str | None, None, None]:
    with handle.engine.runtime.watcher.following(handle.run_id) as changed:
        while True:
            changed.clear()
            version = handle.row().version
            yield None if version == seen else CHANGED
            seen = version
            time.sleep(ONE_RUN_PAUSE)
            changed.wait(waiting.LOOK_UP_SECONDS - ONE_RUN_PAUSE)
