"""Reads a run's stage or a value that its script has published, and waits for one."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from orchestrator.client.reading import payloads
from orchestrator.client.reading.records import RunReader
from orchestrator.model import documents
from orchestrator.model.errors import Conflict, Invalid, StillRunning, Unavailable, nearest
from orchestrator.model.state import Run, Status

STAGE_QUERIES = ("currentStep", "stage")


def read(reader: RunReader, run: Run, name: str) -> Any:
    info = run.info
    if name in info.published:
        return documents.parse(payloads.whole(reader.runtime, info.published[name]))
    if name in STAGE_QUERIES:
        return info.stage
    raise Invalid(f"Workflow {run.workflow_id!r} has no query {name!r}.{_hint(run, name)}", "name")


def _hint(run: Run, name: str) -> str:
    known = [*STAGE_QUERIES, *run.info.published]
    return nearest(name, known) or f" It has {', '.join(known)}."


def wait(reader: RunReader, name: str, seconds: float, accepts: Callable[[Any], object]) -> Any:
    """Return the value once there is one that is accepted. It follows any run that takes over."""
    run, found = reader.row(follow=True), []

    def is_over() -> bool:
        nonlocal run
        run = reader.runtime.store.runs.find(run.workflow_id, run.id, follow=True)
        if _has(run, name) and accepts(value := read(reader, run, name)):
            found.append(value)
        return bool(found) or run.status is not Status.RUNNING

    if not reader.runtime.skip_until(is_over, seconds):
        end, watcher = time.monotonic() + reader.runtime.mode.patience(seconds), reader.runtime.watcher
        while True:
            with watcher.following(followed := run.id) as changed:
                try:
                    if is_over():
                        break
                except Unavailable:  # An outage only makes the wait longer.
                    pass
                if (left := end - time.monotonic()) <= 0:
                    break
                if run.id == followed:
                    changed.wait(min(left, watcher.recheck))
    if found:
        return found[0]
    what = f"the {name!r} that you wait for" if _has(run, name) else f"a {name!r}"
    hint = "" if name in (*STAGE_QUERIES, *run.info.published) else _hint(run, name)
    if run.status is not Status.RUNNING:
        raise Conflict(f"Workflow {run.workflow_id!r} ended {run.status} without {what}.{hint}")
    blocked = f" It is blocked: {run.blocked}" if run.blocked else ""
    raise StillRunning(f"Workflow {run.workflow_id!r} does not have {what} yet.{hint}{blocked}")


def _has(run: Run, name: str) -> bool:
    return name in run.info.published or (name in STAGE_QUERIES and run.info.stage is not None)


def equal_to(wanted: object) -> Callable[[Any], bool]:
    """A published value is plain JSON, so the wanted one is compared in that form."""
    from orchestrator.authoring.payloads.codec import to_plain

    document = to_plain(wanted, "value to wait for")
    return lambda value: documents.same(documents.payload(value), document)


def spelt_as(text: str) -> Callable[[Any], bool]:
    """For a value from a URL or a command line, where 7 may mean the number or the text."""
    readings = [equal_to(text)]
    with suppress(ValueError, RecursionError):
        readings.append(equal_to(json.loads(text)))
    return lambda value: any(accepts(value) for accepts in readings)
