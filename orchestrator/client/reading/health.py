"""Tells apart a database that is down, a broker that is down, a queue that nobody serves and a stopped reaper."""

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from orchestrator.client.reading.fleet import Glance
from orchestrator.client.views.fleet import Check, Health
from orchestrator.model.bounds import SECOND
from orchestrator.model.errors import OrchestratorError
from orchestrator.runtime.process import Runtime
from orchestrator.settings import MEMORY, redact

T = TypeVar("T")

PATIENCE_SECONDS = 3.0
OK = Check(status="ok")
UNKNOWN = Check(status="unknown", detail="It cannot be checked without the database.")

_probes: "weakref.WeakKeyDictionary[Runtime, dict[str, Future[Any]]]" = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def check(runtime: Runtime) -> Health:
    if runtime.eager:  # the caller is its own broker, worker and reaper
        glance = Glance.take(runtime)
        return _overall(OK, OK, _queues(glance), OK, _outbox(glance))
    shared = None if runtime.settings.broker_url.startswith(MEMORY) else runtime.broker
    deadline = time.monotonic() + PATIENCE_SECONDS
    glancing = _probe(runtime, "database", lambda: Glance.take(runtime))
    broker = OK
    if shared:
        try:
            _probe(runtime, "broker", lambda: shared.depth("default")).result(PATIENCE_SECONDS)
        except Exception as error:  # each transport has errors of its own
            broker = _failing(f"The broker {runtime.settings.broker_url} is unavailable: {str(error) or 'no answer'}")
    try:
        glance = glancing.result(max(deadline - time.monotonic(), 0))
    except OrchestratorError as error:
        return _overall(_failing(str(error)), broker)
    except TimeoutError:
        return _overall(_failing(f"The database {runtime.database} does not answer."), broker)
    return _overall(OK, broker, _queues(glance), _reaper(glance), _outbox(glance))


def _probe(runtime: Runtime, name: str, look: Callable[[], T]) -> "Future[T]":
    """A frozen server can hold a thread for good, so callers share the probe that is under way."""

    def run() -> None:
        try:
            future.set_result(look())
        except Exception as error:
            future.set_exception(error)

    with _lock:
        probes = _probes.setdefault(runtime, {})
        if name in probes and not probes[name].done():
            return probes[name]
        future: Future[T] = Future()
        probes[name] = future
    threading.Thread(target=run, name=f"orchestrator-health-{name}", daemon=True).start()
    return future


def _failing(detail: str) -> Check:
    return Check(status="failing", detail=redact(detail))


def _queues(glance: Glance) -> Check:
    problems = [problem for queue in sorted(glance.heads) if (problem := glance.problem(queue))]
    return _failing(f"Work is ready, but {'; '.join(problems)}.") if problems else OK


def _reaper(glance: Glance) -> Check:
    reaper = glance.reaper
    if reaper and reaper.alive_until > glance.now:
        return OK
    last = f" Its last sweep was {(glance.now - reaper.seen_at) // SECOND} s ago." if reaper else ""
    return _failing(f"No reaper is running, so timers and lost work wait.{last} Run `orchestrator beat`.")


def _outbox(glance: Glance) -> Check:
    return _failing(f"{glance.obstacle} See `orchestrator outbox list`.") if glance.obstacle else OK


def _overall(
    database: Check, broker: Check, queues: Check = UNKNOWN, reaper: Check = UNKNOWN, outbox: Check = UNKNOWN
) -> Health:
    return Health(
        status="down" if database != OK else "ok" if broker == queues == reaper == outbox == OK else "degraded",
        checks={"database": database, "broker": broker, "queues": queues, "reaper": reaper, "outbox": outbox},
    )
