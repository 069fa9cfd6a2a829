"""Chunks: the events that tasks emit with `store=False`, such as a model's tokens.

They never reach SQL. A run's latest chunks wait in a buffer for a short while, so a reader that connects just after the
start, or connects again, misses none. The buffer is in the bus's Redis, or in this process if there is no bus.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
from msgspec import Struct

from orchestrator.bridge import blocking
from orchestrator.model import documents
from orchestrator.model.bounds import MAX_CHUNK_CHARACTERS
from orchestrator.runtime.events.bus import Bus, Channel
from orchestrator.runtime.loops import Trouble, log
from orchestrator.runtime.threads import Threads

if TYPE_CHECKING:
    from redis import Redis

    from orchestrator.store.sealing.vault import Vault

KEPT_SECONDS = 60  # A run's buffer is dropped this long after its last chunk.
MOST_KEPT = 10_000
MOST_UNSENT = 100_000
SEND_SECONDS = 0.02  # Chunks go to Redis in batches, this far apart.
REST_SECONDS = 2  # After a failure, Redis is left alone for this long, so that its timeouts slow nothing down.
CONNECTIONS = 4
_PER_ENTRY = 100  # This many chunks may share one entry of a Redis stream.
_PER_MILLISECOND = 10_000

NO_BUS = (
    "Events that are emitted with store=False travel through Redis, and this cluster has none. "
    "Set ORCHESTRATOR_BUS_URL in every process, or leave store=False out."
)


class Chunk(Struct, frozen=True, array_like=True, gc=False):
    node: str
    attempt: int
    index: int  # An attempt's chunks are numbered from 0.
    after: int  # Its attempt began with the event that has this id.
    at: int
    payload: str


Placed = tuple[int, Chunk]
"""A chunk and its position in its run's buffer. Positions grow, and are never used again."""


class Chunks(Protocol):
    reach_others: bool
    """Whether a reader can expect the chunks of every worker."""

    def add(self, run_id: str, chunk: Chunk) -> None:
        """It never waits and never fails."""

    def flush(self) -> None:
        """Return once readers can see all that was added, or it has been lost."""

    def read(self, run_id: str, after: int) -> list[Placed]:
        """Return the run's chunks after that position. An outage gives none."""

    def close(self) -> None: ...


class LocalChunks:
    def __init__(self, threads: Threads, announce: Callable[[str], None], reach_others: bool) -> None:
        self.reach_others, self._announce = reach_others, announce
        self._lock = threading.Lock()
        self._buffers: dict[str, deque[Placed]] = {}
        self._used: set[str] = set()
        self._position = 0
        self._tidier = threads.loop("dropping of old chunks", self._forget, KEPT_SECONDS)

    def add(self, run_id: str, chunk: Chunk) -> None:
        with self._lock:
            is_first = not self._position
            self._position = max(self._position + 1, time.time_ns())
            if run_id not in self._buffers:
                self._buffers[run_id] = deque(maxlen=MOST_KEPT)
            self._buffers[run_id].append((self._position, chunk))
            self._used.add(run_id)
        if is_first:
            self._tidier.poke()
            if not self.reach_others:
                log.warning(NO_BUS)
        self._announce(run_id)

    def flush(self) -> None:
        pass

    def read(self, run_id: str, after: int) -> list[Placed]:
        with self._lock:
            return [*takewhile(lambda placed: placed[0] > after, reversed(self._buffers.get(run_id, deque())))][::-1]

    def _forget(self) -> None:
        with self._lock:
            self._buffers = {run_id: self._buffers[run_id] for run_id in self._used}
            self._used = set()

    def close(self) -> None:
        self._tidier.stop()


class RedisChunks:
    """Each run's buffer is a Redis stream that expires."""

    reach_others = True

    def __init__(self, threads: Threads, bus: Bus, vault: "Vault") -> None:
        self._bus, self._vault = bus, vault
        self._unsent: deque[tuple[str, Chunk]] = deque(maxlen=MOST_UNSENT)
        self._sending, self._connecting = threading.Lock(), threading.Lock()
        self._connections = threading.BoundedSemaphore(CONNECTIONS)
        self._client: Redis | None = None
        self._resting_until = 0.0
        self._decode = msgspec.json.Decoder(list[Chunk]).decode
        self._trouble = Trouble("The Redis buffer of unstored events")
        self._sender = threads.loop("chunk sender", self._send)

    def add(self, run_id: str, chunk: Chunk) -> None:
        self._unsent.append((run_id, chunk))
        if self._sender.interval is None:
            self._bus.prepare()
            self._sender.poke()

    def _send(self) -> bool:
        self._sender.interval = SEND_SECONDS if self._unsent else None
        self.flush()
        return self._sender.interval is None and bool(self._unsent)

    def flush(self) -> None:
        with self._sending:
            unsent = [self._unsent.popleft() for _ in range(len(self._unsent))]
            if not unsent or time.monotonic() < self._resting_until:
                return
            try:
                by_run: dict[str, list[Chunk]] = defaultdict(list)
                for run_id, chunk in unsent:
                    by_run[run_id].append(chunk)
                with self._connect().pipeline() as commands:  # It is a transaction, so every key gets its expiry.
                    for run_id, chunks in by_run.items():
                        for entry in _entries(chunks):
                            sealed = self._vault.seal(documents.dump(entry))
                            commands.xadd(self._key(run_id), {"chunks": sealed}, maxlen=MOST_KEPT)
                        commands.expire(self._key(run_id), KEPT_SECONDS)
                    commands.publish(self._bus.prefix + Channel.CHUNKS, ",".join(by_run))
                    commands.execute()
                self._trouble.ended()
            except Exception as error:
                self._rest(error)

    @blocking
    def read(self, run_id: str, after: int) -> list[Placed]:
        with self._connections:
            if time.monotonic() < self._resting_until:
                return []
            try:
                first = "{}-{}".format(*divmod((after + 1) // _PER_ENTRY, _PER_MILLISECOND))
                rows: Any = self._connect().xrange(self._key(run_id), first)
                entries = ((_position(id), self._vault.open(fields[b"chunks"].decode())) for id, fields in rows)
                placed = (one for start, entry in entries for one in enumerate(self._decode(entry), start))
                return [one for one in placed if one[0] > after]
            except Exception as error:
                self._rest(error)
                return []

    def _key(self, run_id: str) -> str:
        return f"{self._bus.prefix}chunks:{run_id}"

    def _connect(self) -> "Redis":
        with self._connecting:
            self._client = self._client or self._bus.connect()
            return self._client

    def _rest(self, error: Exception) -> None:
        self._resting_until = time.monotonic() + REST_SECONDS
        self._trouble.began(self._bus.explain(error))
        self._disconnect()  # The next connection may fail over to another server.

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def close(self) -> None:
        self._sender.stop()
        self._disconnect()


def _entries(chunks: list[Chunk]) -> Iterator[list[Chunk]]:
    """No entry holds more than one chunk may, which bounds the memory of a buffer."""
    entry: list[Chunk] = []
    size = 0
    for chunk in chunks:
        if len(entry) == _PER_ENTRY or size + len(chunk.payload) > MAX_CHUNK_CHARACTERS:
            yield entry
            entry, size = [], 0
        entry.append(chunk)
        size += len(chunk.payload)
    yield entry


def _position(stream_id: bytes) -> int:
    """Return the position of an entry's first chunk."""
    millisecond, _, number = stream_id.partition(b"-")
    return (int(millisecond) * _PER_MILLISECOND + int(number)) * _PER_ENTRY
