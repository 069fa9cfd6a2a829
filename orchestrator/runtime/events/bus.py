"""The event bus: Redis pub/sub that names the runs that have changed. Readers then look in SQL."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TYPE_CHECKING

from orchestrator.model.errors import Unavailable
from orchestrator.runtime.loops import Trouble
from orchestrator.runtime.once import once
from orchestrator.runtime.threads import Threads
from orchestrator.settings import redact

if TYPE_CHECKING:
    from redis import Redis

    from orchestrator.runtime.celery.connections import RedisSource

PROGRESS_SECONDS = 0.03


class Channel(StrEnum):
    SUCCESS = "success"  # It names the runs that have completed.
    TERMINATION = "termination"  # It names the runs that have closed in any other way.
    PROGRESS = "progress"  # It names the runs that have changed at all.
    CHUNKS = "chunks"  # It names the runs that have new chunks.


Listener = Callable[[Channel, list[str] | None], None]
"""Gets None after a reconnection, when anything may have been missed."""


class Bus:
    def __init__(
        self,
        url: str,
        source: Callable[[], "RedisSource"],
        namespace: Callable[[], str],
        listener: Listener,
        threads: Threads,
    ) -> None:
        """`url` is only for the log. `source` connects as the broker does, and is slow to make."""
        self._threads, self._make_source = threads, source
        self._client: Redis | None = None
        self._namespace, self._listener = namespace, listener
        self._outgoing: dict[Channel, deque[str]] = {channel: deque(maxlen=100_000) for channel in Channel}
        self._progress_due = 0.0
        self._publisher = threads.loop("bus publisher", self._publish_waiting)
        self._wanted: set[Channel] = set()
        self._lock = threading.Lock()
        self._closed = False
        # The bus only makes waits shorter, so its trouble is logged, and is no problem of the engine's health.
        self.trouble = Trouble(f"The event bus at {redact(url)}")

    @once
    def _source(self) -> "RedisSource":
        return self._make_source()

    @once
    def prefix(self) -> str:
        # A Redis user may be limited to the app's prefix. Channels ignore the database number, so the name has the id.
        return f"{self._source.key_prefix}{self._namespace()}:"

    def prepare(self) -> None:
        """Import Redis on the calling thread. On one of ours, a fork could leave that half done."""
        self._source  # noqa: B018

    def connect(self) -> "Redis":
        return self._source.connect()

    def explain(self, error: Exception) -> Unavailable:
        return Unavailable(self._source.explain(error))

    def publish(self, channel: Channel, run_ids: Iterable[str]) -> None:
        self._outgoing[channel].extend(run_ids)
        self.prepare()
        if channel is not Channel.PROGRESS or self._publisher.interval is None:
            self._publisher.poke()

    def _publish_waiting(self) -> bool:
        for channel, waiting in self._outgoing.items():
            if channel is Channel.PROGRESS and not self._closed:
                # Progress is frequent and only people watch it, so it goes out a few dozen times a second.
                if time.monotonic() < self._progress_due:
                    continue
                self._progress_due = time.monotonic() + PROGRESS_SECONDS
                self._publisher.interval = PROGRESS_SECONDS if waiting else None
            if run_ids := {waiting.popleft() for _ in range(len(waiting))}:
                try:
                    self._client = self._client or self._source.connect()
                    self._client.publish(self.prefix + channel, ",".join(run_ids))
                    self.trouble.ended()
                except Exception as error:
                    self._disconnect()  # The next connection may fail over to another server.
                    self._report(error)
        if self._outgoing[Channel.PROGRESS]:
            self._publisher.interval = PROGRESS_SECONDS
        return False

    def subscribe(self, *channels: Channel) -> None:
        """One subscription serves the whole process, and lasts until `close`."""
        if not self._wanted.issuperset(channels):
            self.prepare()
            with self._lock:
                first = not self._wanted
                self._wanted = self._wanted | set(channels)
                if first:
                    self._threads.start("bus subscriber", self._listen)

    def _listen(self) -> None:
        while not self._closed:
            try:
                with self._source.connect() as client, client.pubsub() as pubsub:
                    subscribed: set[Channel] = set()
                    while not self._closed:
                        if missing := self._wanted - subscribed:
                            pubsub.subscribe(*(self.prefix + channel for channel in missing))
                            subscribed |= missing
                        if message := pubsub.get_message(timeout=0.25):
                            channel = Channel(message["channel"].decode().removeprefix(self.prefix))
                            published = message["type"] == "message"
                            self._listener(channel, message["data"].decode().split(",") if published else None)
            except Exception as error:
                if not self._closed:
                    self._report(error)
                    time.sleep(0.5)

    def close(self) -> None:
        self._closed = True
        self._publisher.stop()
        self._disconnect()

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _report(self, error: Exception) -> None:
        self.trouble.began(self.explain(error))
