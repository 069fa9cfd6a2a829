"""A worker's graceful stop."""

import logging
import threading
import time

from orchestrator.model.commands import Finish, Outcome, Verdict
from orchestrator.runtime.commit.committer import Committer
from orchestrator.runtime.worker.hand import Hands

log = logging.getLogger("orchestrator.worker")

POLL_SECONDS = 0.02


def wait_for_parked(hands: Hands, grace: float) -> None:
    """Celery ends a process whose slots are free, and does not know of the outcomes that wait for locked runs."""
    deadline, pause = time.monotonic() + grace, threading.Event()
    while not all(hand.has_slot for hand in hands.open.copy()) and time.monotonic() < deadline:
        pause.wait(POLL_SECONDS)


def drain(hands: Hands, committer: Committer, grace: float) -> bool:
    """Wait for what is running. After `grace` seconds, hand it back at no cost in attempts and return False."""
    deadline, pause = time.monotonic() + grace, threading.Event()
    while hands.open and time.monotonic() < deadline:
        pause.wait(POLL_SECONDS)
    unfinished = [context for hand in hands.open.copy() if (context := hand.running)]
    for context in unfinished:
        context.trusted_until = 0  # One that still waits for the event loop must not begin now.
    interrupted = Outcome(Verdict.INTERRUPTED)
    committer.call_many([Finish(c.claim.run_id, c.claim.seq, c.claim.token, interrupted) for c in unfinished])
    for context in unfinished:
        log.warning("Handed %s back unfinished.", context.node, extra={"workflow_id": context.workflow_id})
        context.give_up()
    return not hands.open
