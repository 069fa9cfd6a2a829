"""All that differs between a real engine and one in a test. A `Runtime` is given one mode, and never asks which."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from orchestrator.model.errors import SettingsError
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
    has_fleet = True
    """Whether work depends on a broker, and on workers and reapers that report to the database."""

    def open_store(self, settings: Settings) -> Store:
        store = Store.open(settings)
        if store.database.in_memory:
            store.close()
            raise SettingsError("A database in memory would lose every run. Name a file, as in sqlite:///flows.db.")
        return store

    def serving(self, embed: Callable[[], AbstractContextManager[None]]) -> AbstractContextManager[None]:
        """Return a block in which this process does the work. `embed` makes one with a worker and a reaper."""
        return embed()

    def patience(self, seconds: float) -> float:
        """Return how many of these seconds are worth spending in a wait for another thread or process."""
        return seconds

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
    has_fleet = False

    def __init__(self) -> None:
        self.messages = QueueDispatcher()

    def open_store(self, settings: Settings) -> Store:
        return Store.open(settings)

    def serving(self, embed: Callable[[], AbstractContextManager[None]]) -> AbstractContextManager[None]:
        return nullcontext()

    def patience(self, seconds: float) -> float:
        return 0

    def clock(self, store: Store) -> Clock:
        return Clock()

    def dispatcher(self, settings: Settings, broker: Callable[[], "Broker"]) -> Dispatcher:
        return self.messages

    def bus_url(self, settings: Settings) -> str | None:
        return None
