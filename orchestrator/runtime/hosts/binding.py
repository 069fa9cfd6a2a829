"""Ties an engine to a Celery app: registers its one task, and joins each worker and beat that the app starts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from celery import Celery, bootsteps, signals

from orchestrator.model.errors import OrchestratorError, Unavailable
from orchestrator.runtime.celery import broker
from orchestrator.runtime.eager import EagerRuntime
from orchestrator.runtime.hosts.service import Service
from orchestrator.runtime.process import Runtime


class Binding:
    def __init__(self, app: Celery, runtime: Callable[[], Runtime]) -> None:
        self.app, self._runtime = app, runtime
        self.service: Service | None = None

        def work(*arguments: Any) -> None:
            runtime = self._runtime()
            worker = runtime.worker if isinstance(runtime, EagerRuntime) else self._service().worker
            with suppress(Unavailable):  # The reaper sends the message again.
                worker.work(broker.from_arguments(*arguments))

        # Late acknowledgement keeps a busy worker from taking messages that an idle one could have.
        options = {"acks_late": True, "ignore_result": True, "trail": False, "typing": False, "shared": False}
        app.task(name=broker.TASK, lazy=False, **options)(work)  # type: ignore[call-overload]
        begin = self._begin_worker

        class Join(bootsteps.Step):
            """A boot step belongs to one app, where a signal would reach every engine in the process."""

            def __init__(self, controller: Any, embedded: bool = False, **_: object) -> None:
                begin(controller, embedded)

        app.steps["worker"].add(Join)
        # Beat has no boot steps. The signal holds this receiver weakly, so it goes when the app does.
        signals.beat_init.connect(self._begin_beat)
        signals.task_received.connect(self._task_received)

    def _service(self) -> Service:
        if self.service is None:
            raise OrchestratorError("The prefork pool needs fork(). On this platform, use --pool threads.")
        return self.service

    def _begin_worker(self, controller: Any, embedded: bool) -> None:
        with _exit_on_refusal():
            if not embedded:
                broker.require_shared(self.app, "worker")
            self.service = Service(self._runtime, controller, embedded)
            with suppress(Unavailable):  # The database may come up later.
                self.service.announcer.announce()
        if not embedded:
            self.service.follow_signals(controller)

    def _task_received(self, request: Any, **_: object) -> None:
        if self.service and request.app is self.app and request.task.name == broker.TASK:
            address, _nodes, sent_at, _hops = request.args
            self.service.announcer.reached[address[0]] = sent_at
            if request.eta and str(self.app.conf.broker_read_url).startswith("amqp"):
                request.acknowledge()  # RabbitMQ 4 counts a held countdown against the prefetch, and blocks its queue
            if not self._runtime().joined:  # in an outage kombu would dump what it holds to a file
                request.message.channel.do_restore = False

    def _begin_beat(self, sender: Any, **_: object) -> None:
        """The reaper runs inside beat, so it needs no free worker slot and no message."""
        if sender.app is self.app:
            with _exit_on_refusal():
                broker.require_shared(self.app, "beat")
                with suppress(Unavailable):
                    self._runtime().store.check()
            runtime = self._runtime()
            beat = runtime.new_beat()
            beat.start()
            runtime.closing.callback(beat.stop)


@contextmanager
def _exit_on_refusal() -> Iterator[None]:
    """End the process with our message. Celery would print a traceback, or log the error and carry on."""
    try:
        yield
    except OrchestratorError as error:
        raise SystemExit(str(error)) from error
