"""The private parts of Pydantic AI that we use. Its own durable engines use them too, and they have no public form.

Each has a test in `tests/agents/test_durability.py`, which fails when the library changes it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from pydantic_ai._utils import disable_threads, override_now_utc
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.durable_exec._model_error_codec import decode_model_error, encode_model_error
from pydantic_ai.tools import AgentDepsT

__all__ = ["WatchesModelStreams", "decode_model_error", "encode_model_error", "replay_safe"]


@contextmanager
def replay_safe(now: Callable[[], datetime]) -> Iterator[None]:
    """In this block the library reads this clock, and calls plain functions such as instructions without a thread."""
    with disable_threads(), override_now_utc(now):
        yield


class WatchesModelStreams(BaseDurabilityCapability[AgentDepsT]):
    """Sees a model's events as they come, inside its step. `event_stream_handler` adds a step for each event."""

    def watch_model_stream(
        self, handler: EventStreamHandler[AgentDepsT] | None
    ) -> EventStreamHandler[AgentDepsT] | None:
        return handler

    def _model_stream_event_handler(self) -> EventStreamHandler[AgentDepsT] | None:
        return self.watch_model_stream(super()._model_stream_event_handler())
