"""A run's history. An event's id is its position, from 1."""

from enum import StrEnum

from msgspec import Struct

from orchestrator.model.failure import Failure


class EventType(StrEnum):
    RUN_STARTED = "runStarted"
    RUN_STOPPING = "runStopping"  # detail: the status that it will end with
    RUN_CLOSED = "runClosed"  # detail: its status
    SIGNAL = "signal"  # name: the signal's
    STAGE = "stage"  # detail: the label
    PROGRESS = "progress"  # detail: JSON from a handler
    OPERATOR = "operator"  # detail: "verb" or "verb: reason"

    SCHEDULED = "scheduled"
    THROTTLED = "throttled"
    STARTED = "started"
    RELEASED = "released"  # handed back, at no cost in attempts
    ATTEMPT_FAILED = "attemptFailed"
    BLOCKED = "blocked"
    KEPT = "kept"  # by a reset; detail: its state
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
    actor: str | None = None  # Who made the request that caused it. The engine's own events have none.
