"""Keeps a Celery worker consuming our queues, and reports when it is not."""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import Celery
from celery.concurrency.prefork import TaskPool as PreforkPool
from kombu import Queue

from orchestrator.model.errors import Unavailable
from orchestrator.runtime.celery import connections
from orchestrator.runtime.celery.adapters.worker import outlive_connection
from orchestrator.runtime.threads import Threads

log = logging.getLogger("orchestrator")

CHECK_SECONDS = 0.5
MOST_MISSED_CHECKS = 10
"""Checks are counted, and not seconds, so that a pause of the whole process is not taken for trouble."""
UNACKNOWLEDGED_SECONDS = 2
"""RabbitMQ closes the channel of a worker that keeps a message past its `consumer_timeout`. This is far below any."""


class Consumer:
    """Our queues are added to Celery's consumer from here, and not through the app's settings.

    So a joined worker serves its own tasks while our database is down, or while the broker refuses our queues.
    Celery's consumer may only be used on its own thread, where every method but `watch`, `close` and `_check` runs.
    """

    def __init__(self, app: Celery, queues: Callable[[], list[Queue]], threads: Threads, is_solo: bool) -> None:
        """`queues` raises Unavailable until the database has answered. A solo pool runs tasks on Celery's thread."""
        self._app, self._find_queues, self._is_solo = app, queues, is_solo
        self._queues: list[Queue] | None = None
        self._celery: Any = None  # This is Celery's consumer, while it is connected.
        self._is_amqp = self._is_subscribed = self._is_tending = False
        self._refusal: BaseException | None = None
        self._missed_checks = 0
        self._unacknowledged: list[tuple[float, Any]] = []
        self._given_back: list[Any] = []
        self._trouble = threads.trouble("Consuming from the broker")
        self._loop = threads.loop("watch over the consumer", self._check, CHECK_SECONDS)
        self._learn_queues()

    def watch(self) -> None:
        self._loop.poke()

    def close(self) -> None:
        self._loop.stop(0)
        self._trouble.ended()

    def connected(self, celery: Any) -> None:
        driver = celery.connection.transport.driver_type
        self._is_amqp, self._is_subscribed, self._is_tending = driver == "amqp", False, False
        self._unacknowledged, self._given_back = [], []
        if driver == "redis":
            outlive_connection(celery.task_consumer.channel)
        if self._is_amqp and not isinstance(celery.pool, PreforkPool):
            # After a lost connection, Celery lowers its prefetch and raises it again from the pool's threads. Such a
            # thread reads the socket while Celery's own thread does, and one of them then waits for ever.
            self._app.conf.worker_enable_prefetch_count_reduction = False
        self._subscribe(celery)
        self._celery = celery

    def disconnected(self) -> None:
        # Celery stops its boot steps while it handles the error, and does not pass it to them.
        self._celery, self._refusal = None, sys.exception()

    def received(self, request: Any) -> None:
        if self._is_amqp:
            if request.eta:  # RabbitMQ 4 counts a waiting countdown against the prefetch, which blocks its queue.
                request.acknowledge()
            else:
                self._unacknowledged.append((time.monotonic(), request))

    def _learn_queues(self) -> None:
        with suppress(Unavailable):
            table: Any = self._app.amqp.queues
            # Celery looks for quorum queues among the app's, to choose its kind of prefetch.
            self._queues = [table.add(queue) for queue in self._find_queues()]

    def _check(self) -> None:
        if self._loop.stopped:
            return
        if self._queues is None:
            self._learn_queues()
        celery = self._celery
        self._missed_checks += not (self._is_solo and celery and self._is_subscribed)
        if celery and not self._is_tending:
            self._is_tending = True
            celery.call_soon(self._tend)
        if self._missed_checks < MOST_MISSED_CHECKS:
            self._trouble.ended()
        elif self._missed_checks % MOST_MISSED_CHECKS == 0:
            self._trouble.began(Unavailable(self._cause()))

    def _cause(self) -> str:
        if self._celery is None:
            try:
                connections.connected(connections.to_broker(self._app)).release()
            except Exception as error:  # Each transport has errors of its own.
                return connections.explain(error)
            last = f" Its last error was: {connections.explain(self._refusal)}" if self._refusal else ""
            return f"The broker answers, but the worker is not connected to it.{last}"
        if self._queues is None:
            return "The worker is waiting for the database, whose id is in the names of the queues."
        return connections.explain(self._refusal) if self._refusal else "Celery's event loop is blocked."

    def _tend(self) -> None:
        self._is_tending = False
        if (celery := self._celery) is None:
            return
        if self._unacknowledged:
            self._settle_old_messages(celery)
        self._given_back = [request for request in self._given_back if not request.time_start]
        if not self._is_subscribed and not self._given_back and self._subscribe(celery):
            celery.task_consumer.consume()
        if self._is_subscribed or self._given_back:
            self._missed_checks = 0

    def _subscribe(self, celery: Any) -> bool:
        if self._queues is None:
            return False
        try:
            if self._is_amqp:  # A refusal closes its channel, so it must not be the one that the worker consumes on.
                with celery.connection.channel() as channel:
                    for queue in self._queues:
                        queue(channel).declare()
            for queue in self._queues:
                celery.task_consumer.add_queue(queue)
        except celery.connection.channel_errors as error:
            self._refusal = error
            return False
        log.debug("Consuming %s.", ", ".join(queue.name for queue in self._queues))
        self._refusal, self._is_subscribed = None, True
        return True

    def _settle_old_messages(self, celery: Any) -> None:
        """Acknowledge a message whose steps are running, since their leases protect them. Give back one that waits.

        A message waits only if every slot is busy. So the worker also takes no more until a slot has become free.
        """
        old = time.monotonic() - UNACKNOWLEDGED_SECONDS
        self._unacknowledged = [entry for entry in self._unacknowledged if not entry[1].acknowledged]
        for received_at, request in self._unacknowledged.copy():
            if received_at > old:
                break
            if request.time_start:
                request.acknowledge()
                continue
            if self._is_subscribed:
                self._is_subscribed = False
                for queue in self._queues or ():
                    celery.task_consumer.cancel_by_queue(queue.name)
            request.reject(requeue=True)  # It stays in the pool's line too, where a repeat does no harm.
            self._given_back.append(request)
