"""Fetches large payloads for callers. Lists and details never do: they show an id and a size in their place."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from orchestrator.bridge import new_event
from orchestrator.model import documents, envelopes, marks
from orchestrator.model.errors import Conflict, Invalid, Unavailable
from orchestrator.runtime.payloads.shelf import PayloadLost
from orchestrator.runtime.process import Runtime

RETRY_SECONDS = 0.5


class StandIn(NamedTuple):
    """What a view has in place of a large value."""

    id: str
    size: int

    @property
    def size_text(self) -> str:
        return f"{self.size / 1e6:.1f} MB" if self.size >= 1e6 else f"{self.size / 1e3:.0f} kB"


def as_json(runtime: Runtime, id: str) -> str:
    try:
        return documents.plain(runtime.payloads.fetch(id))
    except PayloadLost as lost:
        raise Conflict(str(lost)) from None


def as_value(runtime: Runtime, id: str) -> object:
    return documents.parse_marked(as_json(runtime, id))


def whole(runtime: Runtime, document: str, patience: float | None = 0) -> str:
    """Return the payload with its large values, for which it waits that many seconds if their store is down.

    What is sealed stays so, for the caller to show or to refuse.
    """
    if not envelopes.found_in(document) or envelopes.has_sealed(document):
        return document
    end = time.monotonic() + runtime.mode.patience(math.inf if patience is None else patience)
    while True:
        try:
            return runtime.payloads.open(document)
        except PayloadLost as lost:
            raise Conflict(str(lost)) from None
        except Unavailable:
            if time.monotonic() >= end:
                raise
        new_event().wait(RETRY_SECONDS)


def whole_if_possible(runtime: Runtime, document: str) -> str:
    """A step must be open to inspection even while its payload is what is wrong with it."""
    try:
        return whole(runtime, document)
    except (Conflict, Invalid, Unavailable):
        return document


def stand_ins(value: object) -> list[StandIn]:
    """Return the large values that a view's payload leaves out, each once."""
    return list(dict.fromkeys(_stand_ins(value)))


def stand_ins_in_json(texts: Iterable[str]) -> list[StandIn]:
    """Like `stand_ins`, for the payloads that a run's detail has as JSON text."""
    return stand_ins([documents.parse_marked(text) for text in texts if marks.LARGE_ID in text])


def _stand_ins(value: object) -> Iterator[StandIn]:
    if isinstance(value, dict) and value.keys() == {marks.LARGE_ID, marks.LARGE_SIZE}:
        id, size = value[marks.LARGE_ID], value[marks.LARGE_SIZE]
        if isinstance(id, str) and id.isascii() and id.isalnum() and type(size) is int:
            yield StandIn(id, size)
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _stand_ins(part)
