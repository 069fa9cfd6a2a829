"""Outlines on a 16 by 16 grid. Each state has its own, so that none is told by colour alone."""

from orchestrator.model.spec import Kind
from orchestrator.model.state import State

_RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5"

TIMED_OUT = f"{_RING}M8 4.5V8l2.5 1.5"
UNDO = "M5.5 3 2.5 6l3 3M2.5 6h7a3.75 3.75 0 0 1 0 7.5H6"
STATES = {
    State.PENDING: _RING,
    State.HELD: f"{_RING}M6.4 5.75v4.5M9.6 5.75v4.5",
    State.THROTTLED: "M2 3h12L9.5 8.5v4l-3 1.5V8.5z",
    State.READY: f"{_RING}M5 8h.01M8 8h.01M11 8h.01",
    State.RUNNING: f"{_RING}M6.75 5.6v4.8L10.6 8z",
    State.BACKOFF: "M13.5 8a5.5 5.5 0 1 1-1.9-4.15M12.25 1.5v2.9h-2.9",
    State.WAITING: "M4 2h8M4 14h8M5 2v2.5L11 11.5V14M11 2v2.5L5 11.5V14",
    State.BLOCKED: "M8 2 14.5 13.5h-13zM8 6.5v3M8 11.5h.01",
    State.SUCCEEDED: f"{_RING}M5.25 8.25 7.2 10.2l3.55-4",
    State.FAILED: f"{_RING}M5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2",
    State.SKIPPED: "M3 4l4 4-4 4M8.5 4l4 4-4 4",
    State.CANCELED: f"{_RING}M3.6 12.4l8.8-8.8",
}
_BOX = "M3 3h10v10H3z"
KINDS = dict.fromkeys(Kind, _BOX) | {
    Kind.START: "M4.5 3v10L13 8z",
    Kind.GATE: "M9 1.5 3.5 9H8l-1 5.5L12.5 7H8z",
    Kind.TIMER: TIMED_OUT,
    Kind.CHILD: "M2.5 2.5h5v4h-5zM8.5 9.5h5v4h-5zM5 6.5v5h3.5",
    Kind.MAP: "M2.5 5.5h8v8h-8zM5.5 2.5h8v8",
    Kind.SEND: "M14 2 2 7l5 2 2 5zM7 9l3-3",
}
