"""A Celery worker and the reaper on threads of this process."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from celery.app.trace import trace_task_ret
from celery.concurrency.thread import TaskPool
from celery.exceptions import WorkerShutdown

from orchestrator.model.errors import Conflict, SettingsError
from orchestrator.runtime import broker, schedules
from orchestrator.runtime.celery_binding import Binding
from orchestrator.runtime.process import Runtime
from orchestrator.runtime.reaper import Reaper

READY_SECONDS = 2


class _Pool(TaskPool):
    """Celery's threads look a task up in the process's current app, which need not be ours."""

    def on_apply(self, target: Any, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any) -> Any:
        return super().on_apply(trace_task_ret, args, {"app": self.app}, *rest, **options)


@contextmanager
def running(
    runtime: Runtime, binding: Binding, concurrency: int, queues: Sequence[str] | None, reap: bool
) -> Iterator[None]:
    if runtime.has_worker:
        raise Conflict("This engine is already running.")
    if queues and broker.is_memory(binding.app):
        raise SettingsError("On memory:// one worker serves every queue. To split queues, use Redis or RabbitMQ.")
    runtime.registry.definitions()  # these raise here, where the caller sees it
    with runtime.database.read():
        pass
    schedules.declare(runtime)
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
    service, reaper = binding.service, Reaper(runtime)
    assert service
    thread = threading.Thread(target=controller.start, name="orchestrator-consumer", daemon=True)
    thread.start()
    try:
        ready.wait(READY_SECONDS)  # a broker that is down must not hold the caller up
        service.announcer.start()
        if broker.is_memory(binding.app):
            reaper.resend_all()
        if reap:
            reaper.start()
        yield
    finally:
        service.begin_stop()
        if getattr(controller.timer, "running", False):
            controller.timer.call_after(60, lambda: None)  # with nothing queued, it notices a stop only after 1 s
        controller.consumer.call_soon(_shut_down)
        reaper.stop()
        if service.drain():
            thread.join(READY_SECONDS)
        runtime.has_worker = False
        service.stop()
        binding.service = None


def _shut_down() -> None:
    raise WorkerShutdown(0)
