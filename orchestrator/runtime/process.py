"""One engine's moving parts in one process. Threads and connections do not survive a fork, so a child makes its own."""

import logging
import math
import os
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator.authoring.registry import Registry
from orchestrator.coordinator.batch import Batch
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Command
from orchestrator.model.state import Run
from orchestrator.runtime.celery import notices
from orchestrator.runtime.commit.transactor import Transactor
from orchestrator.runtime.events.watcher import Watcher
from orchestrator.runtime.modes import Mode
from orchestrator.runtime.observability import telemetry
from orchestrator.runtime.once import once
from orchestrator.settings import Settings
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from celery import Celery

    from orchestrator.runtime.celery.broker import Broker
    from orchestrator.runtime.maintenance.reaper import Reaper
    from orchestrator.runtime.maintenance.relay import Relay
    from orchestrator.runtime.worker.presence import Announcer

Reply = TypeVar("Reply")

LEAST_STUCK_SECONDS = 10

workflow_log = logging.getLogger("orchestrator.workflow")


class Runtime:
    """It only puts the parts together. No part is given the runtime itself."""

    eager = False

    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        app: Callable[[], "Celery"],
        joined: bool,
        mode: Mode | None = None,
    ) -> None:
        mode = mode or Mode()
        self.settings, self.registry, self._app = settings, registry, app
        self.joined = joined  # The Celery app is the user's own.
        self.pid = os.getpid()
        self.name = f"{socket.gethostname()}-{self.pid}"
        self.lease = int(settings.lease_seconds * SECOND)
        self.threads = mode.threads(max(settings.lease_seconds, LEAST_STUCK_SECONDS))
        self.store = Store.open(settings)
        self.database = self.store.database
        self.clock = mode.clock(self.store)
        self.dispatcher = mode.dispatcher(settings, lambda: self.broker)
        self.transactor = Transactor(self.database, self.clock, self.dispatcher.sends)
        self.committer = mode.committer(self.transactor, self.announce, self.threads)
        self.watcher = Watcher(self.store, self.threads, mode.bus_url(settings), settings.namespace)
        self.meter = telemetry.Meter(self.store, self.threads)

    @property
    def app(self) -> "Celery":
        return self._app()

    @once
    def broker(self) -> "Broker":
        from orchestrator.runtime.celery.broker import Broker  # Celery is slow to import, and readers never need it

        return Broker(self.app)

    @once
    def relay(self) -> "Relay":
        from orchestrator.runtime.maintenance.relay import Relay

        return Relay(self.store, self.clock, self.threads, self.app, self.joined)

    @property
    def has_worker(self) -> bool:
        return self.dispatcher.has_worker

    @has_worker.setter
    def has_worker(self, value: bool) -> None:
        self.dispatcher.has_worker = value

    def sends(self) -> bool:
        return self.dispatcher.sends()

    def new_reaper(self, standing_in: bool = False) -> "Reaper":
        from orchestrator.runtime.maintenance.reaper import Reaper

        return Reaper(self, standing_in)

    def new_announcer(self, id: str, queues: frozenset[str] | None, pool: str, concurrency: int) -> "Announcer":
        from orchestrator.runtime.worker.presence import Announcer

        return Announcer(self, id, queues, pool, concurrency)

    def declare_schedules(self) -> None:
        from orchestrator.runtime.maintenance import schedules

        schedules.declare(self)

    def call(self, command: Command[Reply]) -> Reply:
        """Commit a client's command."""
        return self.committer.call(command)

    def call_many(self, commands: list[Command[Reply]]) -> list[Reply | BaseException]:
        return self.committer.call_many(commands)

    def settle(self) -> None:
        """Called before a client reads. Only eager mode has anything to do."""

    def monotonic(self) -> float:
        """The seconds in which `wait_closed` counts."""
        return time.monotonic()

    def wait_closed(self, run_id: str, timeout: float | None, open_at: float = -math.inf) -> Run | None:
        return self.watcher.closed(run_id, timeout, open_at)

    def announce(self, batch: Batch) -> None:
        """Everything that follows a commit. None of it is needed for the run to finish."""
        if batch.sends:
            self.dispatcher.send(notices.wanted_after(batch), batch.now)
        for run, line in batch.lines:
            workflow_log.info("%s", line, extra={"workflow_id": run.workflow_id})
        self.watcher.committed(batch)
        if batch.messages:
            self.relay_messages()
        self.meter.committed(batch)

    def send(self, wanted: notices.Wanted, now: int) -> None:
        self.dispatcher.send(wanted, now)

    def pass_on(self, notice: notices.Notice) -> None:
        self.dispatcher.pass_on(notice)

    def relay_messages(self) -> None:
        self.relay.poke()

    def children(self, run_id: str) -> list[Run]:
        return self.store.runs.children(run_id)

    def close(self) -> None:
        made: dict[str, Any] = vars(self)
        self.committer.close()
        for name in ("relay", "broker", "meter", "watcher"):
            if name in made:
                made[name].close()
        self.threads.stop()
        self.store.close()
