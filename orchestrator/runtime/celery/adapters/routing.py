"""Learns whether a message of the outbox reaches any queue. kombu drops one that does not, and says nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kombu.utils.json import dumps


class Unroutable(Exception):
    """The broker has nowhere to put the message."""


def send_on_amqp(channel: Any, exchange: str, send: Callable[[], None]) -> None:
    """RabbitMQ returns a mandatory message that it cannot route, and only then confirms it."""
    returned: list[object] = []
    channel.events["basic_return"] = {lambda *details: returned.append(details)}
    send()
    if returned:
        raise Unroutable("No queue is bound for it." if exchange else "The queue does not exist.")


def send_on_redis(channel: Any, exchange: str, kind: str | None, key: str, send: Callable[[], None]) -> None:
    """Here the publisher does the routing, by a table of bindings that consumers write."""
    # Through the default exchange, a message makes its own queue, and stays there until it is read.
    if exchange:
        bindings = channel.get_table(exchange)
        # Redis does not store an exchange's type, but only the bindings of a topic exchange have patterns.
        kind = kind or ("topic" if any(pattern for _, pattern, _ in bindings) else "direct")
        channel.state.exchanges.pop(exchange, None)
        channel.exchange_declare(exchange, kind)
        if kind == "fanout":
            channel._put_fanout = partial(_broadcast, channel)
        elif not channel.typeof(exchange).lookup(bindings, exchange, key, None):
            raise Unroutable("No queue is bound for it.")
    send()


def _broadcast(channel: Any, exchange: str, message: object, routing_key: str, **_: object) -> None:
    """A fanout on Redis is pub/sub, which stores nothing. kombu's own method ignores whether anyone heard."""
    with channel.conn_or_acquire() as client:
        reached = [
            client.publish(topic, dumps(message)) for topic in channel._get_publish_topics(exchange, routing_key)
        ]
    if not any(reached):
        raise Unroutable("No consumer is subscribed to the fanout exchange.")


def send_in_memory(channel: Any, exchange: str, key: str, send: Callable[[], None]) -> None:
    if not (channel._lookup(exchange, key) if exchange else channel._has_queue(key)):
        raise Unroutable("No queue is bound for it in this process, and the broker is memory://.")
    send()
