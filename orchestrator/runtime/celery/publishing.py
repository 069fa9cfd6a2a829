"""Publishes one message of the outbox, and learns whether any queue got it. Each broker tells that in its own way."""

from functools import partial
from typing import Any

import amqp
from amqp.exceptions import ChannelError, MessageNacked, NotFound
from kombu import Connection, Exchange, Producer
from kombu.transport import memory, redis
from kombu.utils.json import dumps

from orchestrator.model.outbox import Cause, Obstacle
from orchestrator.model.state import Message
from orchestrator.settings import redact

CONFIRM_SECONDS = 5
LONGEST_DETAIL = 300


class Unroutable(Exception):
    """The broker has nowhere to put the message."""


class Publisher:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._channel: Any = None

    def publish(self, message: Message) -> Obstacle | None:
        """Returns what stopped this message alone. Raises if the connection has failed."""
        self._channel = self._channel or self._connection.channel()
        try:
            if isinstance(self._channel, memory.Channel):
                self._publish_memory(message)
            elif isinstance(self._channel, redis.Channel):
                self._publish_redis(message)
            elif isinstance(self._channel, amqp.Channel):
                self._publish_amqp(message)
            else:  # An existing Celery app may have another transport, which cannot say what became of a message.
                self._declare(message)
                self._send(message)
        except Unroutable as error:
            if message.mandatory:
                return Obstacle(message.exchange, message.routing_key, Cause.UNROUTABLE, str(error))
        except (ChannelError, MessageNacked) as error:
            self._drop_channel()
            return broker_obstacle(message, error)
        return None

    def _publish_amqp(self, message: Message) -> None:
        """RabbitMQ returns a mandatory message that it cannot route, and only then confirms it."""
        returned: list[object] = []
        self._channel.events["basic_return"] = {lambda *details: returned.append(details)}
        try:
            self._declare(message)
            self._send(message)
        except NotFound:
            self._drop_channel()
            raise Unroutable("The exchange does not exist.") from None
        if returned:
            raise Unroutable("No queue is bound for it." if message.exchange else "The queue does not exist.")

    def _publish_redis(self, message: Message) -> None:
        """Here the publisher does the routing, by a table of bindings that consumers write."""
        channel, exchange = self._channel, message.exchange
        # Through the default exchange, a message makes its own queue, and stays there until it is read.
        if exchange:
            bindings = channel.get_table(exchange)
            # Redis does not store an exchange's type, but only the bindings of a topic exchange have patterns.
            kind = message.exchange_type or ("topic" if any(pattern for _, pattern, _ in bindings) else "direct")
            channel.state.exchanges.pop(exchange, None)
            channel.exchange_declare(exchange, kind)
            if kind == "fanout":
                channel._put_fanout = partial(_broadcast, channel)
            elif not channel.typeof(exchange).lookup(bindings, exchange, message.routing_key, None):
                raise Unroutable("No queue is bound for it.")
        self._send(message)

    def _publish_memory(self, message: Message) -> None:
        channel, exchange, key = self._channel, message.exchange, message.routing_key
        if not (channel._lookup(exchange, key) if exchange else channel._has_queue(key)):
            raise Unroutable("No queue is bound for it in this process, and the broker is memory://.")
        self._send(message)

    def _declare(self, message: Message) -> None:
        if message.exchange and message.exchange_type:
            Exchange(message.exchange, message.exchange_type).declare(channel=self._channel)

    def _send(self, message: Message) -> None:
        Producer(self._channel, auto_declare=False).publish(
            message.body,
            content_type="application/json",
            content_encoding="utf-8",
            exchange=message.exchange,
            routing_key=message.routing_key,
            mandatory=message.mandatory,
            message_id=message.id,
            delivery_mode=2,
            confirm_timeout=CONFIRM_SECONDS,
        )

    def _drop_channel(self) -> None:
        """After an error, py-amqp reopens a channel without its confirms."""
        channel, self._channel = self._channel, None
        channel.close()


def _broadcast(channel: Any, exchange: str, message: object, routing_key: str, **_: object) -> None:
    """A fanout on Redis is pub/sub, which stores nothing. kombu's own method ignores whether anyone heard."""
    with channel.conn_or_acquire() as client:
        reached = [
            client.publish(topic, dumps(message)) for topic in channel._get_publish_topics(exchange, routing_key)
        ]
    if not any(reached):
        raise Unroutable("No consumer is subscribed to the fanout exchange.")


def broker_obstacle(message: Message, error: Exception) -> Obstacle:
    detail = f"The broker did not take it. {type(error).__name__}: {redact(str(error))}".removesuffix(": ")
    printable = "".join(filter(str.isprintable, detail[:LONGEST_DETAIL]))
    return Obstacle(message.exchange, message.routing_key, Cause.BROKER, printable.rstrip(".") + ".")
