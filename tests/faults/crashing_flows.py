"""`flows`, in a worker that fails once at the boundary that a run's id names, as in "after-commit b"."""

import os
import signal

from orchestrator import Unavailable
from orchestrator.model.events import EventType
from orchestrator.runtime.process import Runtime
from orchestrator.store.writes import saving
from tests.faults.flows import chain  # noqa: F401
from tests.support.ledger import Ledger

_save, _announce = saving.save, Runtime.announce


def _is_at(boundary, batch):
    """The transaction that claims the first step is called "claim". The others have the name of the step that ends."""
    ledger = Ledger.from_environment()
    for changes in batch.changes.values():
        run = changes.run
        passed = {event.name if event.type is EventType.SUCCEEDED else event.type for event in changes.events}
        moment = "claim" if passed == {EventType.STARTED} else next(iter(passed & set("abc")), None)
        if run.workflow_id == f"{boundary} {moment}" and not ledger.count("fault", workflow=run.workflow_id):
            ledger.record("fault", workflow=run.workflow_id)
            return True
    return False


def save(connection, batch, uploaded):
    if _is_at("before-commit", batch):
        os.kill(os.getpid(), signal.SIGKILL)
    _save(connection, batch, uploaded)
    if _is_at("lost-reply", batch):
        raise Unavailable("The connection was cut.")


def announce(runtime, batch):
    if _is_at("after-commit", batch):
        os.kill(os.getpid(), signal.SIGKILL)
    _announce(runtime, batch)


saving.save, Runtime.announce = save, announce
