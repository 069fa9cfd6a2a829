"""A Celery worker and the reaper on threads of this process."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

from celery.app.trace import trace_task_ret
from celery.concurrency.base import BasePool, apply_target
from celery.exceptions import WorkerShutdown

from orchestrator.model.errors import Conflict, SettingsError
from orchestrator.runtime.celery import broker
from orchestrator.runtime.hosts.binding import Binding
from orchestrator.runtime.loops import log
from orchestrator.runtime.process import Runtime

READY_SECONDS = 2


class _Pool(BasePool):
    """Celery's own threads look a task up in the process's current app, which need not be ours.

    They would also keep the process from exiting while a task that has been handed back still runs.
    """

    body_can_be_buffer = True
    signal_safe = False
    task_join_will_block = False  # Celery makes this global, and the process is the user's

    def on_start(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        for _ in range(self.limit or 0):
            threading.Thread(target=self._serve, name="orchestrator-slot", daemon=True).start()

    def _serve(self) -> None:
        while job := self._jobs.get():
            try:
                job()
            except Exception as error:  # such as an acknowledgement to a broker that has gone: the slot must live on
                log.warning("A message could not be settled: %s", type(error).__name__)

    def on_apply(self, _target: Any, args: Any, _kwargs: Any, callback: Any, accept_callback: Any, **_: Any) -> None:
        self._jobs.put(partial(apply_target, trace_task_ret, args, {"app": self.app}, callback, accept_callback))

    def on_stop(self) -> None:
        for _ in range(self.limit or 0):
            self._jobs.put(None)


@contextmanager
def running(
    runtime: Runtime, binding: Binding, concurrency: int, queues: Sequence[str] | None, reap: bool
) -> Iterator[None]:
    if runtime.has_worker:
        raise Conflict("This engine is already running.")
    if queues and broker.is_memory(binding.app):
        raise SettingsError("On memory:// one worker serves every queue. To split queues, use Redis or RabbitMQ.")
    runtime.registry.rescan()
    runtime.registry.definitions()  # these raise here, where the caller sees it
    runtime.store.check()
    runtime.scheduler.declare()
    ready = threading.Event()
    controller: Any = binding.app.WorkController(
        pool_cls=_Pool,
        concurrency=concurrency,
        queues=queues,
        embedded=True,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
        ready_callback=lambda _: ready.set(),
    )
    runtime.has_worker = True
    service, beat = binding.service, runtime.new_beat()
    assert service
    thread = runtime.threads.start("consumer", controller.start)
    try:
        ready.wait(READY_SECONDS)  # a broker that is down must not hold the caller up
        service.announcer.start()
        if broker.is_memory(binding.app):
            runtime.reaper.resend_all()
        if reap:
            beat.start()
        yield
    finally:
        service.begin_stop()
        if getattr(controller.timer, "running", False):
            controller.timer.call_after(60, lambda: None)  # with nothing queued, it notices a stop only after 1 s
        controller.consumer.call_soon(_shut_down)
        beat.stop()
        if service.drain():
            thread.join(READY_SECONDS)
        runtime.has_worker = False
        service.stop()
        binding.service = None


def _shut_down() -> None:
    raise WorkerShutdown(0)
