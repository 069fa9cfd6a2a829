"""All that differs between a real engine and one in a test. A `Runtime` is given one mode, and never asks which."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from orchestrator.runtime.clock import Clock, DatabaseClock
from orchestrator.runtime.commit.committer import Committer, InlineCommitter
from orchestrator.runtime.dispatch import BrokerDispatcher, Dispatcher, QueueDispatcher
from orchestrator.runtime.threads import ManualThreads, Threads
from orchestrator.settings import MEMORY, Settings
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.runtime.celery.broker import Broker


class Mode:
    """Loops run on threads, time is the database's, and messages go through the broker."""

    threads: type[Threads] = Threads
    committer: type[Committer] = Committer

    def clock(self, store: Store) -> Clock:
        return Clock() if store.database.is_sqlite else DatabaseClock(store.clock)

    def dispatcher(self, settings: Settings, broker: Callable[[], "Broker"]) -> Dispatcher:
        return BrokerDispatcher(broker, is_shared=not settings.broker_url.startswith(MEMORY))

    def bus_url(self, settings: Settings) -> str | None:
        return settings.bus


class EagerMode(Mode):
    """Everything runs on the calling thread, time is this process's, and messages wait in a list."""

    threads = ManualThreads
    committer = InlineCommitter

    def __init__(self) -> None:
        self.messages = QueueDispatcher()

    def clock(self, store: Store) -> Clock:
        return Clock()

    def dispatcher(self, settings: Settings, broker: Callable[[], "Broker"]) -> Dispatcher:
        return self.messages

    def bus_url(self, settings: Settings) -> str | None:
        return None
