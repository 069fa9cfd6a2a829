"""The transport of our own app on memory://.

kombu's memory transport polls, which delays every step, and it shares its queues with the whole process. This one wakes
its consumer for each message, and belongs to one app. A transport can only be written with kombu's underscored methods.
"""

import threading
from collections import defaultdict, deque
from queue import Empty
from typing import Any

from kombu.transport import virtual

PATH = f"{__name__}:Transport"
OPTION = "memory_queues"
"""The transport option through which all of an app's connections get the same `MemoryQueues`."""
LONGEST_WAIT = 0.1  # The consumer does its housekeeping, and notices a stop, between waits.


class MemoryQueues:
    def __init__(self) -> None:
        self.messages: defaultdict[str, deque[object]] = defaultdict(deque)
        self.changed = threading.Condition()
        self.bindings = virtual.BrokerState()

    def notify(self) -> None:
        with self.changed:
            self.changed.notify_all()


class _Channel(virtual.Channel):
    do_restore = False
    supports_fanout = True

    def __init__(self, connection: "Transport", **options: Any) -> None:
        self._queues = connection.queues
        super().__init__(connection, **options)

    def basic_ack(self, delivery_tag: Any, multiple: bool = False) -> None:
        super().basic_ack(delivery_tag, multiple)
        self._queues.notify()  # The consumer now has room for another message.

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        self._queues.messages[queue].append(message)
        self._queues.notify()

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        try:
            return self._queues.messages[queue].popleft()
        except IndexError:
            raise Empty from None

    def _size(self, queue: str) -> int:
        return len(self._queues.messages[queue])

    def _purge(self, queue: str) -> int:
        return len(self._queues.messages.pop(queue, ()))

    def _queue_bind(self, *_: Any) -> None:
        """The bindings are in `MemoryQueues.bindings` already."""

    def _put_fanout(self, *_: Any, **__: Any) -> None:
        """Celery broadcasts its events this way, and nothing outside the process could hear them."""


class Transport(virtual.Transport):
    Channel = _Channel
    driver_type = driver_name = "memory"

    def __init__(self, client: Any, **options: Any) -> None:
        super().__init__(client, **options)
        self.queues: MemoryQueues = client.transport_options[OPTION]
        self.state = self.queues.bindings

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        assert self.cycle
        with self.queues.changed:
            try:
                self.cycle.get(self._deliver)
            except Empty:
                if not self.queues.changed.wait(LONGEST_WAIT):
                    raise TimeoutError from None
