"""The Celery app, and publishing to its queues."""

import os
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import Celery
from kombu import Connection, Exchange, Producer, Queue

from orchestrator.model.errors import SettingsError
from orchestrator.model.state import RETRY_SUFFIX
from orchestrator.runtime.celery import memory_transport
from orchestrator.runtime.celery.notices import Address, Notice, Wanted, grouped
from orchestrator.runtime.clock import new_id
from orchestrator.runtime.loops import Loop, Trouble
from orchestrator.settings import MEMORY, Settings, redact

TASK = "orchestrator.work"
TIMEOUT_SECONDS = 1
MOST_WAITING = 500_000
DEFAULT_CONCURRENCY = 16


def make_app(settings: Settings) -> Celery:
    app = Celery("orchestrator", set_as_current=False, fixups=[])
    memory = settings.broker_url.startswith(MEMORY)
    url = MEMORY + "localhost" if memory else settings.broker_url  # kombu warns of a URL with no host
    app.conf.update(
        broker_url=url,
        # These two win over CELERY_BROKER_URL, which may be meant for another app in this process.
        broker_read_url=url,
        broker_write_url=url,
        broker_transport=memory_transport.PATH if memory else None,
        broker_transport_options={
            "global_keyprefix": f"{settings.namespace}:",
            "socket_keepalive": True,
            # With kombu's record of unacknowledged messages, a worker that holds one dies when Redis goes away.
            "ack_emulation": False,
        },
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        accept_content=["json"],
        task_ignore_result=True,
        task_default_queue="default",
        worker_pool="threads",
        worker_concurrency=DEFAULT_CONCURRENCY,
        worker_prefetch_multiplier=1,
        worker_timer_precision=0.01,
        worker_enable_remote_control=not memory,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        beat_scheduler="celery.beat:Scheduler",  # the default one writes a file
        beat_max_loop_interval=1,
    )
    return app


def is_memory(app: Celery) -> bool:
    return str(app.conf.broker_write_url).startswith(MEMORY)


def require_shared(app: Celery, what: str) -> None:
    if is_memory(app):
        raise SettingsError(
            f"A separate {what} needs a broker that processes can share, but the broker is memory://. Set "
            "ORCHESTRATOR_BROKER_URL to redis://... or amqp://..., or run everything with `orchestrator dev`."
        )


def celery_queue(name: str) -> Queue:
    return Queue(name, Exchange(name), routing_key=name)


def quick_connection(app: Celery) -> Connection:
    """One that fails within a second or so, whatever the app's own settings are."""
    timeouts = ("socket_timeout", "socket_connect_timeout", "read_timeout", "write_timeout")
    options = {"max_retries": 0, **dict.fromkeys(timeouts, TIMEOUT_SECONDS)}
    connection: Connection = app.connection_for_write(transport_options=options, connect_timeout=TIMEOUT_SECONDS)
    return connection


class Broker:
    """Publishes from its own thread, so that a slow or dead broker never holds a commit up."""

    def __init__(self, app: Celery) -> None:
        self.app = app
        # memory:// queues are shared by every app in a process, and its one worker serves any queue.
        self._private = f"orchestrator-{os.getpid()}-{new_id()}" if is_memory(app) else None
        self._queues: dict[str, Queue] = {}
        self._wanted: deque[tuple[list[Any], int]] = deque()
        self._notices: deque[Notice] = deque(maxlen=MOST_WAITING)
        self._producer: Producer | None = None
        self._bound: dict[str, Queue] = {}  # to the producer's channel
        self._tells_flower = bool(app.conf.task_send_sent_event)
        # These import much, and a fork would leave an import on the publisher's thread half done.
        app.amqp.send_task_message, quick_connection(app).transport
        self._loop = Loop("publisher", self._publish_waiting, None)
        self.trouble = Trouble(f"Publishing to {redact(str(app.conf.broker_write_url))}")

    def queue(self, name: str) -> Queue:
        if self._private:
            name = self._private + RETRY_SUFFIX * name.endswith(RETRY_SUFFIX)
        if name not in self._queues:
            self._queues[name] = celery_queue(name)
        return self._queues[name]

    def send(self, wanted: Wanted, now: int) -> None:
        if listed := list(wanted):
            self._wanted.append((listed, now))
            self._loop.poke()

    def pass_on(self, notice: Notice) -> None:
        self._notices.append(notice)
        self._loop.poke()

    def depth(self, name: str) -> int:
        """Raises if the broker is down."""
        with quick_connection(self.app) as connection:
            connection.ensure_connection(max_retries=0)
            try:
                channel: Any = connection.default_channel
                # On Redis a passive declaration ignores the key prefix, and a plain one makes nothing.
                passive = connection.transport.driver_type == "amqp"
                return int(channel.queue_declare(self.queue(name).name, passive=passive).message_count)
            except connection.channel_errors:  # no such queue
                return 0

    def close(self) -> None:
        self._loop.stop(2 * TIMEOUT_SECONDS)
        self._disconnect()

    def _publish_waiting(self) -> None:
        wanted, now = [], 0
        while self._wanted:
            more, now = self._wanted.popleft()
            wanted += more
        self._notices.extend(grouped(wanted, now))
        while self._notices:
            notice = self._notices.popleft()
            try:
                try:
                    self._publish(notice, now or notice.sent_at)
                except Exception:  # an idle connection may have been dropped
                    self._disconnect()
                    self._publish(notice, now or notice.sent_at)
                self.trouble.ended()
            except Exception as error:  # The reaper sends again whatever is dropped here.
                self.trouble.began(error)
                self._disconnect()
                self._notices.clear()
            if self._wanted:
                self._loop.poke()
                return

    def _publish(self, notice: Notice, now: int) -> None:
        address = notice.address
        self._producer = self._producer or Producer(quick_connection(self.app), auto_declare=False)
        eta = None
        if address.wake_at is not None and address.wake_at > now:
            eta = datetime.fromtimestamp(time.time(), UTC) + timedelta(microseconds=address.wake_at - now)
        # The two steps of `send_task` that matter here. Its routing and its result handle take as long again.
        amqp: Any = self.app.amqp
        message = amqp.create_task_message(
            new_id(),
            TASK,
            to_arguments(notice),
            eta=eta,
            shadow=address.name,
            argsrepr=f"{len(notice.nodes)} of run {notice.nodes[0][0]}",
            kwargsrepr="{}",
            create_sent_event=self._tells_flower,
            ignore_result=True,
        )
        if address.queue not in self._bound:  # kombu would bind a copy for each message
            channel: Any = self._producer.channel
            self._bound[address.queue] = self.queue(address.queue).bind(channel)
        queue = self._bound[address.queue]
        amqp.send_task_message(self._producer, TASK, message, queue=queue, serializer="json", retry=False)

    def _disconnect(self) -> None:
        producer, self._producer, self._bound = self._producer, None, {}
        if producer is not None and producer.connection is not None:
            with suppress(Exception):
                producer.connection.release()


def to_arguments(notice: Notice) -> tuple[Any, ...]:
    return (list(notice.address), notice.nodes, notice.sent_at, notice.hops)


def from_arguments(address: list[Any], nodes: list[Any], sent_at: int, hops: int) -> Notice:
    return Notice(Address(*address), [(run_id, seq) for run_id, seq in nodes], sent_at, hops)
