"""The outbox relay: publishes what steps have committed, and forgets it only once the broker has it."""

from typing import TYPE_CHECKING

from kombu import Connection, Exchange, Producer

from orchestrator.model.bounds import SECOND
from orchestrator.model.state import Message
from orchestrator.runtime.broker import quick_connection
from orchestrator.runtime.loops import Loop, Trouble
from orchestrator.store import outbox

if TYPE_CHECKING:
    from orchestrator.runtime.process import Runtime

BATCH = 200
RETRY = 5 * SECOND
CONFIRM_SECONDS = 5


class Relay:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._loop = Loop("outbox relay", self.publish_due, None)
        self._trouble = Trouble("Publishing from the outbox")

    def poke(self) -> None:
        self._loop.poke()

    def look(self, now: int) -> None:
        with self._runtime.database.polling() as connection:
            if outbox.any_due(connection, now):
                self.poke()

    def publish_due(self) -> bool:
        database, now = self._runtime.database, self._runtime.clock.now()
        with database.write() as connection:
            messages = outbox.take(connection, now, now + RETRY, BATCH)
        by_exchange: dict[str, list[Message]] = {}
        for message in messages:
            by_exchange.setdefault(message.exchange, []).append(message)
        published: list[str] = []
        for same in by_exchange.values():  # a missing exchange must not hold the others' messages up
            try:
                with self._connect() as broker:
                    producer = Producer(broker, auto_declare=False)
                    for message in same:
                        _publish(producer, message)
                        published.append(message.id)
                self._trouble.ended()
            except Exception as error:
                self._trouble.began(error)
        if published:
            with database.write() as connection:
                outbox.remove(connection, published)
        return len(messages) == BATCH

    def _connect(self) -> Connection:
        connection = quick_connection(self._runtime.app)
        options = {**(connection.transport_options or {}), "confirm_publish": True, "read_timeout": CONFIRM_SECONDS}
        if not self._runtime.joined:  # the user's consumers know nothing of our namespace
            options.pop("global_keyprefix", None)
        connection.transport_options = options
        return connection

    def close(self) -> None:
        self._loop.stop()


def _publish(producer: Producer, message: Message) -> None:
    producer.publish(
        message.body,
        content_type="application/json",
        content_encoding="utf-8",
        exchange=message.exchange,
        routing_key=message.routing_key,
        declare=[Exchange(message.exchange, message.exchange_type)] if message.exchange_type else [],
        message_id=message.id,
        delivery_mode=2,
        confirm_timeout=CONFIRM_SECONDS,
    )
