"""Ties an engine to a Celery app: its one task, and the lives of that app's workers and beats."""

import atexit
import faulthandler
import logging
import mmap
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import Celery, signals
from celery.concurrency import get_implementation

from orchestrator.model.errors import OrchestratorError, Unavailable
from orchestrator.model.state import RETRY_SUFFIX
from orchestrator.runtime.celery import broker
from orchestrator.runtime.clock import new_id
from orchestrator.runtime.eager import EagerRuntime
from orchestrator.runtime.loops import Loop, log
from orchestrator.runtime.maintenance.reaper import Reaper
from orchestrator.runtime.process import Runtime
from orchestrator.runtime.worker.presence import Announcer
from orchestrator.runtime.worker.worker import Worker


class Service:
    """One Celery worker's share of the engine. A prefork child inherits it, and makes its own `Worker`."""

    def __init__(self, runtime: Callable[[], Runtime], controller: Any, embedded: bool) -> None:
        self._runtime, self.embedded = runtime, embedded
        runtime().registry.rescan()
        self.queues = _select_queues(runtime(), controller.app, embedded)
        pool = get_implementation(controller.pool_cls).__module__.rpartition(".")[2]
        self.pool = "threads" if embedded or pool == "thread" else pool
        self.concurrency = controller.concurrency
        self.id = f"{runtime().name}-{new_id()[-6:]}"
        self.announcer = Announcer(runtime(), self.id, self.queues, self.pool, self.concurrency)
        self.announcer.may_stand_in = not embedded
        self._main_pid = os.getpid()
        self._stopping = mmap.mmap(-1, 1)  # shared with prefork children, which get no signal of a warm stop
        self._workers: dict[int, Worker] = {}
        self._lock = threading.Lock()
        self.replacing = False

    @property
    def worker(self) -> Worker:
        pid = os.getpid()
        if pid not in self._workers:
            with self._lock:
                if pid not in self._workers:
                    self._workers[pid] = self._new_worker(in_child=pid != self._main_pid)
        return self._workers[pid]

    def _new_worker(self, in_child: bool) -> Worker:
        worker = Worker(self._runtime(), self.id, self.queues)
        worker.is_stopping = lambda: bool(self._stopping[0])
        worker.after_attempt = self._die if in_child else self._count_abandoned
        if in_child:
            worker.executor.handlers.alarm = _kill_if_stuck
            Loop("stop watcher", lambda: self._finish_or_exit() if self._stopping[0] else None, 0.25).poke()
        return worker

    def _die(self) -> None:
        log.warning("Ending this process to stop a task that has timed out. The pool replaces it.")
        self._exit()

    def _exit(self) -> None:
        self._runtime().close()
        logging.shutdown()
        os._exit(0)

    def _count_abandoned(self) -> None:
        count = self.announcer.abandoned = len(self.worker.executor.handlers.abandoned)
        if count >= self.concurrency and not self.replacing:
            self.replacing = not (self.embedded or self._runtime().joined)
            remedy = "Replacing this worker." if self.replacing else "Restart this process."
            log.error("%d timed-out tasks are still running on threads, which cannot be killed. %s", count, remedy)
            if self.replacing:
                os.kill(os.getpid(), signal.SIGTERM)

    def begin_stop(self) -> None:
        if not self._stopping[0]:
            self._stopping[0] = 1
            if not self.embedded and self.pool != "prefork":
                threading.Thread(target=self._finish_or_exit, daemon=True).start()

    def drain(self) -> bool:
        with suppress(Unavailable):
            return self.worker.drain(self._runtime().settings.grace_seconds)
        return False

    def _finish_or_exit(self) -> None:
        # Celery waits for running tasks without limit. An app of the user's own may have other tasks to finish.
        if not self.drain() and not self._runtime().joined:
            if os.getpid() == self._main_pid:
                self.announcer.stop()
            self._exit()

    def stop(self) -> None:
        self.announcer.stop()
        if worker := self._workers.get(os.getpid()):
            worker.close()


def _kill_if_stuck(seconds: float | None) -> None:
    """A handler that never lets go of the interpreter cannot be timed out from Python."""
    if seconds is None:
        faulthandler.cancel_dump_traceback_later()
    else:
        faulthandler.dump_traceback_later(min(seconds + 2, 2e6), exit=True, file=2)


def _select_queues(runtime: Runtime, app: Celery, embedded: bool) -> frozenset[str] | None:
    """Make the worker consume each of its queues' main and retry queue, and return the queues."""
    queues: Any = app.amqp.queues
    declared = runtime.registry.queues()
    served = None
    if not broker.is_memory(app):
        chosen = queues._consume_from  # None unless the worker was given -Q
        names = (declared or ["default"]) if chosen is None else [name.removesuffix(RETRY_SUFFIX) for name in chosen]
        if chosen is None and runtime.joined and not embedded:  # A routed task stays with the workers of its queue.
            unrouted = runtime.registry.queues(routed=False)
            names = [name for name in names if name in unrouted or name in queues]
        served = frozenset(name for name in names if name in declared or not runtime.joined)
    bases = ["default"] if served is None else sorted(served)
    wanted = [runtime.broker.queue(name + suffix) for name in bases for suffix in ("", RETRY_SUFFIX)]
    for queue in wanted:
        queues.select_add(queues.get(queue.name, queue))
    if not runtime.joined:
        queues.select([queue.name for queue in wanted])
    return served


class Binding:
    def __init__(self, app: Celery, runtime: Callable[[], Runtime]) -> None:
        self.app, self._runtime = app, runtime
        self.service: Service | None = None

        def work(*arguments: Any) -> None:
            runtime = self._runtime()
            worker = runtime.worker if isinstance(runtime, EagerRuntime) else self._service().worker
            with suppress(Unavailable):  # the reaper sends it again
                worker.work(broker.from_arguments(*arguments))

        # Late acknowledgement keeps a busy worker from taking messages that an idle one could have.
        options = {"acks_late": True, "ignore_result": True, "trail": False, "typing": False, "shared": False}
        app.task(name=broker.TASK, lazy=False, **options)(work)  # type: ignore[call-overload]
        signals.worker_init.connect(self._worker_init)
        signals.worker_ready.connect(self._worker_ready)
        signals.task_received.connect(self._task_received)
        signals.worker_shutting_down.connect(self._worker_shutting_down)
        signals.worker_process_shutdown.connect(self._worker_process_shutdown)
        signals.worker_shutdown.connect(self._worker_shutdown)
        signals.beat_init.connect(self._beat_init)

    def _service(self) -> Service:
        if self.service is None:
            raise OrchestratorError("The prefork pool needs fork(). On this platform, use --pool threads.")
        return self.service

    def _worker_init(self, sender: Any, **_: object) -> None:
        if sender.app is not self.app:
            return
        embedded = bool(sender.options.get("embedded"))
        try:
            if not embedded:
                broker.require_shared(self.app, "worker")
            self.service = Service(self._runtime, sender, embedded)
            with suppress(Unavailable):  # it may come up later
                self.service.announcer.announce()
        except OrchestratorError as error:  # Celery would log it and carry on
            raise SystemExit(str(error)) from error

    def _worker_ready(self, sender: Any, **_: object) -> None:
        if sender.app is self.app and self.service:
            self.service.announcer.start()

    def _task_received(self, request: Any, **_: object) -> None:
        if self.service and request.app is self.app and request.task.name == broker.TASK:
            address, _nodes, sent_at, _hops = request.args
            self.service.announcer.reached[address[0]] = sent_at
            if request.eta and str(self.app.conf.broker_read_url).startswith("amqp"):
                request.acknowledge()  # RabbitMQ 4 counts a held countdown against the prefetch, and blocks its queue
            if not self._runtime().joined:  # in an outage kombu would dump what it holds to a file
                request.message.channel.do_restore = False

    def _worker_shutting_down(self, **_: object) -> None:
        if self.service:
            self.service.begin_stop()

    def _worker_process_shutdown(self, **_: object) -> None:
        if self.service:
            self._runtime().close()

    def _worker_shutdown(self, sender: Any, **_: object) -> None:
        if sender.app is not self.app or self.service is None or self.service.embedded:
            return
        self.service.stop()
        if self.service.replacing:
            self._runtime().close()
            os.execv(sys.executable, sys.orig_argv)

    def _beat_init(self, sender: Any, **_: object) -> None:
        """The reaper runs inside beat, so it needs no free worker slot and no message."""
        if sender.app is self.app:
            try:
                broker.require_shared(self.app, "beat")
                with suppress(Unavailable), self._runtime().database.read():  # refuses a wrong schema
                    pass
            except OrchestratorError as error:
                raise SystemExit(str(error)) from error
            reaper = Reaper(self._runtime())
            reaper.start()
            atexit.register(reaper.stop)
