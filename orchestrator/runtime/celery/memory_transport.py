"""kombu's memory transport, woken by each message instead of polling for it."""

import threading
from queue import Empty
from typing import Any

from kombu.transport import memory, virtual

PATH = f"{__name__}:Transport"
LONGEST_WAIT = 0.1  # the consumer does its housekeeping, and notices a stop, between waits

_changed = threading.Condition()


class _QoS(virtual.QoS):
    def ack(self, delivery_tag: Any) -> None:
        super().ack(delivery_tag)
        with _changed:
            _changed.notify_all()


class Channel(memory.Channel):
    QoS = _QoS

    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:
        super()._put(queue, message, **kwargs)
        with _changed:
            _changed.notify_all()


class Transport(memory.Transport):
    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        assert self.cycle
        with _changed:
            try:
                self.cycle.get(self._deliver)
            except Empty:
                if not _changed.wait(LONGEST_WAIT):
                    raise TimeoutError from None
