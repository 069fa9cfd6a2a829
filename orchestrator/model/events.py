"""A run's history. An event's id is its position, from 1."""

from enum import StrEnum

from msgspec import Struct

from orchestrator.model.failure import Failure


class EventType(StrEnum):
    RUN_STARTED = "runStarted"
    RUN_STOPPING = "runStopping"  # The detail is the status that the run will end with.
    RUN_CLOSED = "runClosed"  # The detail is the run's status.
    SIGNAL = "signal"  # The event has the signal's name.
    STAGE = "stage"  # The detail is the stage's label.
    PROGRESS = "progress"  # The detail is JSON from a handler or a script.
    CHUNK = "chunk"  # A handler emitted it with store=False. It appears in streams, and never in a history.
    OPERATOR = "operator"  # The detail is "verb" or "verb: reason".

    SCHEDULED = "scheduled"
    THROTTLED = "throttled"
    STARTED = "started"
    RELEASED = "released"  # The worker handed the claim back, so the attempt does not count.
    HANDED_OUT = "handedOut"  # The handler has ended, and the step waits for whoever has its token.
    ATTEMPT_FAILED = "attemptFailed"
    BLOCKED = "blocked"
    KEPT = "kept"  # A reset kept the node's outcome. The detail is its state.
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELED = "canceled"
    SUCCEEDED_LATE = "succeededLate"  # An attempt that had been given up turned out to have succeeded.


class Event(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    type: EventType
    node: int | None = None
    name: str | None = None
    attempt: int = 0
    detail: str | None = None
    failure: Failure | None = None
    actor: str | None = None  # This is who made the request that caused it. The engine's own events have none.
