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
from orchestrator.runtime.clock import Clock
from orchestrator.runtime.commit.committer import Committer
from orchestrator.runtime.commit.transactor import Transactor
from orchestrator.runtime.events.watcher import Watcher
from orchestrator.runtime.observability import telemetry
from orchestrator.runtime.once import once
from orchestrator.settings import MEMORY, Settings
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from celery import Celery

    from orchestrator.runtime.celery.broker import Broker
    from orchestrator.runtime.maintenance.relay import Relay

Reply = TypeVar("Reply")

workflow_log = logging.getLogger("orchestrator.workflow")


class Runtime:
    eager = False

    def __init__(self, settings: Settings, registry: Registry, app: Callable[[], "Celery"], joined: bool) -> None:
        self.settings, self.registry, self._app = settings, registry, app
        self.joined = joined  # the Celery app is the user's own
        self.pid = os.getpid()
        self.name = f"{socket.gethostname()}-{self.pid}"
        self.lease = int(settings.lease_seconds * SECOND)
        self.has_worker = False
        self.store = Store.open(settings)
        self.database = self.store.database
        self.clock = Clock(None if self.database.is_sqlite or self.eager else self.database)
        self.transactor = Transactor(self.database, self.clock, self.sends)
        self.committer = Committer(self.transactor, self.announce, inline=self.eager)
        self.watcher = Watcher(self.database, None if self.eager else settings.bus, settings.namespace)
        self.meter = telemetry.Meter(self)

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

        return Relay(self)

    def sends(self) -> bool:
        """A memory:// message reaches only this process's own worker."""
        return self.has_worker or not self.settings.broker_url.startswith(MEMORY)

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
            self.send(notices.wanted_after(batch), batch.now)
        for run, line in batch.lines:
            workflow_log.info("%s", line, extra={"workflow_id": run.workflow_id})
        self.watcher.committed(batch)
        if batch.messages:
            self.relay_messages()
        self.meter.committed(batch)

    def send(self, wanted: notices.Wanted, now: int) -> None:
        if listed := list(wanted):
            self.broker.send(listed, now)

    def pass_on(self, notice: notices.Notice) -> None:
        self.broker.pass_on(notice)

    def relay_messages(self) -> None:
        self.relay.poke()

    def children(self, run_id: str) -> list[Run]:
        return self.store.runs.children(run_id)

    def close(self) -> None:
        made: dict[str, Any] = vars(self)
        self.committer.close()
        for name in ("relay", "broker", "meter", "watcher", "database"):
            if name in made:
                made[name].close()
