"""Publishes our messages, from a thread of its own, so that a slow or dead broker never holds a commit up."""

import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from amqp.exceptions import MessageNacked
from celery import Celery
from kombu import Connection

from orchestrator.model.errors import Unavailable
from orchestrator.runtime.celery import connections
from orchestrator.runtime.celery.adapters import sending
from orchestrator.runtime.celery.app import broker_url_of
from orchestrator.runtime.celery.notices import Notice, Wanted, grouped
from orchestrator.runtime.celery.queues import Queues
from orchestrator.runtime.celery.task import TASK, serializer_for, to_arguments
from orchestrator.runtime.clock import new_id
from orchestrator.runtime.loops import Trouble
from orchestrator.runtime.threads import Threads
from orchestrator.settings import redact

MOST_WAITING = 500_000
RETRY_SECONDS = 1
CONFIRM_EVERY_SECONDS = 1
"""RabbitMQ reports a refused message only if it is asked to confirm it. Asking for each would slow every step."""


class Broker:
    """Any message may be dropped here, because the reaper sends again whatever is lost."""

    def __init__(self, app: Celery, queues: Queues, threads: Threads) -> None:
        self._app, self.queues, self._threads = app, queues, threads
        self._wanted: deque[tuple[list[Any], int]] = deque()
        self._notices: deque[Notice] = deque(maxlen=MOST_WAITING)
        self._serializer = serializer_for(app)
        self._connection: Connection | None = None
        self._sender: sending.Sender | None = None
        self._confirm_at: dict[str, float] = {}
        self._failed: dict[Trouble, Notice] = {}
        """The last message of each trouble. It is tried again until it goes out, which ends the trouble."""
        self._retry_at = 0.0
        self._refusals: dict[str, Trouble] = {}
        sending.import_eagerly(app)
        transport: Any = connections.to_broker(app).transport
        self._is_amqp = transport.driver_type == "amqp"
        self._refusal_errors = (*transport.channel_errors, MessageNacked)
        self._loop = threads.loop("publisher", self._publish_waiting)
        self.trouble = threads.trouble(f"Publishing to {redact(broker_url_of(app))}")

    def send(self, wanted: Wanted, now: int) -> None:
        if listed := list(wanted):
            self._wanted.append((listed, now))
            self._loop.poke()

    def pass_on(self, notice: Notice) -> None:
        self._notices.append(notice)
        self._loop.poke()

    def depth(self, name: str) -> int:
        """Return how many messages wait in a queue. Raises Unavailable if the broker is down."""
        queue = self.queues.get(name)
        with self._connect_now() as connection:
            try:
                channel: Any = connection.default_channel
                # On Redis a passive declaration ignores the key prefix, and a plain one makes nothing.
                return int(channel.queue_declare(queue.name, passive=self._is_amqp).message_count)
            except Exception as error:
                if getattr(error, "code", None) == 404:  # RabbitMQ has no such queue.
                    return 0
                raise Unavailable(connections.explain(error)) from error

    def check(self) -> None:
        """Raises Unavailable if the broker is down. Unlike `depth`, it does not need the database."""
        self._connect_now().release()

    def _connect_now(self, **options: Any) -> Connection:
        try:
            return connections.connected(connections.to_broker(self._app, **options))
        except Exception as error:  # Each transport has errors of its own.
            raise Unavailable(connections.explain(error)) from error

    def close(self) -> None:
        self._loop.stop(2 * connections.TIMEOUT_SECONDS)
        self._disconnect()

    def _publish_waiting(self) -> None:
        wanted, now = [], 0
        while self._wanted:
            more, now = self._wanted.popleft()
            wanted += more
        self._notices.extend(grouped(wanted, now))
        retries = self._due_retries() if self._failed else ()
        self._notices.extend(retries)
        while self._notices:
            notice = self._notices.popleft()
            refusal = self._refusals.get(notice.address.queue)
            if refusal is None or any(notice is retry for retry in retries):
                self._publish_or_report(notice, now or notice.sent_at)
            if self._wanted:
                self._loop.poke()
                break
        self._loop.interval = RETRY_SECONDS if self._failed else None

    def _due_retries(self) -> list[Notice]:
        if time.monotonic() < self._retry_at or self._loop.stopped:
            return []
        self._retry_at = time.monotonic() + RETRY_SECONDS
        return list(self._failed.values())

    def _publish_or_report(self, notice: Notice, now: int) -> None:
        name = notice.address.queue
        try:
            try:
                self._publish(notice, now)
            except Exception:  # An idle connection may have been dropped, or the queue may have been deleted.
                self._disconnect()
                self._publish(notice, now)
        except self._refusal_errors as error:  # The other queues may well work.
            self._disconnect()
            if name not in self._refusals:
                self._refusals[name] = self._threads.trouble(f"Publishing to queue {name}")
            self._fail(self._refusals[name], notice, error)
            self._mend(self.trouble)
        except Exception as error:
            self._disconnect()
            self._fail(self.trouble, notice, error)
            self._notices.clear()
        else:
            if self._failed:
                self._mend(self.trouble)
                self._mend(self._refusals.pop(name, None))

    def _fail(self, trouble: Trouble, notice: Notice, error: Exception) -> None:
        self._failed[trouble] = notice
        self._retry_at = time.monotonic() + RETRY_SECONDS
        trouble.began(Unavailable(connections.explain(error)))

    def _mend(self, trouble: Trouble | None) -> None:
        if trouble and self._failed.pop(trouble, None):
            trouble.ended()

    def _publish(self, notice: Notice, now: int) -> None:
        address, eta = notice.address, None
        if address.wake_at is not None and address.wake_at > now:
            eta = datetime.fromtimestamp(time.time(), UTC) + timedelta(microseconds=address.wake_at - now)
        queue = self.queues.get(address.queue)
        sender = self._sender or self._connect()
        if self._is_amqp and time.monotonic() >= self._confirm_at.get(address.queue, 0):
            self._confirm_at[address.queue] = time.monotonic() + CONFIRM_EVERY_SECONDS
            sender = self._confirming_sender
        text = f"{len(notice.nodes)} of run {notice.nodes[0][0]}"
        sender.send(TASK, new_id(), to_arguments(notice), queue, eta, address.name, text)

    def _connect(self) -> sending.Sender:
        connection = self._connection = self._connect_now(read_timeout=sending.CONFIRM_SECONDS)
        if self._is_amqp:
            channel = sending.confirming_channel(connection)
            self._confirming_sender = sending.Sender(self._app, channel, self._serializer, mandatory=True)
        self._sender = sending.Sender(self._app, connection.default_channel, self._serializer)
        return self._sender

    def _disconnect(self) -> None:
        connection, self._connection, self._sender, self._confirm_at = self._connection, None, None, {}
        if connection is not None:
            with suppress(Exception):
                connection.release()
