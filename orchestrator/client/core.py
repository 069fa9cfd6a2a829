"""What an engine owns in a process: its settings, its code, its Celery app and its runtime, from open to close."""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from orchestrator import process_hooks
from orchestrator.authoring.definitions import Declared
from orchestrator.authoring.policies import check_count
from orchestrator.authoring.registry import Registry
from orchestrator.client import starts
from orchestrator.client.catalog import Catalog
from orchestrator.client.damage import explaining_damage
from orchestrator.client.modules import load_celery_app, load_module
from orchestrator.client.starts import StartOptions
from orchestrator.model.commands import Command, StartRun
from orchestrator.runtime.once import once
from orchestrator.runtime.process import Runtime
from orchestrator.settings import MEMORY, Overrides, Settings

if TYPE_CHECKING:
    from celery import Celery

    from orchestrator.runtime.hosts.binding import Binding

R = TypeVar("R")


class EngineCore(process_hooks.ProcessAware):
    """The base of `Orchestrator`. Handles and the other parts of the client depend on this, and not on the verbs."""

    def __init__(
        self,
        *modules: str | ModuleType | Declared,
        eager: bool = False,
        celery: "Celery | None" = None,
        **settings: Unpack[Overrides],
    ) -> None:
        """Load workflows from modules (by name, file or object). Nothing connects until it is needed.

        `eager` runs everything in the calling thread, on a database in memory, for tests.
        `celery` is an existing app whose broker and workers are to be used.
        """
        self.settings = Settings.load(**settings)
        self.registry = Registry()
        self._eager, self._own_database = eager, "database_url" in settings
        self._runtime: Runtime | None = None
        self._catalog: Catalog | None = None
        self._lock = threading.Lock()
        self._inherited: list[Runtime] = []
        for module in [*(modules or self.settings.module_names)] or [sys.modules["__main__"]]:
            self.load(module)
        self._joined = celery or (load_celery_app(self.settings.celery_app) if self.settings.celery_app else None)
        if self._joined is not None:
            from orchestrator.runtime.celery.app import broker_url_of

            self.settings = replace(self.settings, broker_url=broker_url_of(self._joined))
            self._binding  # noqa: B018 - its workers must know our task before they start
        process_hooks.join(self)

    def load(self, module: str | ModuleType | Declared) -> None:
        if isinstance(module, Declared):
            self.registry.add([module])
        else:
            self.registry.scan(load_module(module) if isinstance(module, str) else module)

    @once
    def _binding(self) -> "Binding":
        from orchestrator.runtime.celery.app import make_app
        from orchestrator.runtime.hosts.binding import Binding

        app = self._joined or make_app(replace(self.settings, broker_url=MEMORY) if self._eager else self.settings)
        if self._eager and self._joined is None:
            app.conf.task_always_eager = True
        return Binding(app, lambda: self.runtime)

    @property
    def celery(self) -> "Celery":
        return self._binding.app

    @property
    def runtime(self) -> Runtime:
        """This process's connections and threads."""
        if self._runtime is None:
            with self._lock:
                self._runtime = self._runtime or self._new_runtime()
        return self._runtime

    def _new_runtime(self) -> Runtime:
        kind: Callable[..., Runtime] = Runtime
        settings = self.settings
        if self._eager or ("_binding" in vars(self) and self.celery.conf.task_always_eager):
            from orchestrator.runtime.eager import EagerRuntime

            kind = EagerRuntime
            if not self._own_database:  # A test must never reach the database that the environment names.
                settings = replace(settings, database_url="sqlite://")
        return kind(settings, self.registry, lambda: self.celery, self._joined is not None)

    @property
    def catalog(self) -> Catalog:
        if self._catalog is None or self._catalog.runtime is not self.runtime:
            self._catalog = Catalog(self.runtime)
        return self._catalog

    def running(
        self, concurrency: int = 16, queues: Sequence[str] | None = None, *, reaper: bool = True
    ) -> AbstractContextManager[None]:
        """Run a worker and the reaper on threads of this process, for the length of a `with` block."""
        from orchestrator.runtime.hosts import embedded

        runtime, slots = self.runtime, check_count(concurrency, "concurrency")
        return runtime.mode.serving(lambda: embedded.running(runtime, self._binding, slots, queues, reaper))

    def command_by_name(self, workflow: str, input: Any, options: StartOptions) -> StartRun:
        """A checked start, which stores nothing until it is submitted."""
        return starts.from_name(self.catalog, workflow, input, options)

    def commit(self, command: Command[R], connection: object = None) -> R:
        runtime = self.runtime
        commit = runtime.call if connection is None else partial(self._commit_with, connection)
        with explaining_damage():
            reply: R = runtime.chain.command(command, commit)
        return reply

    def _commit_with(self, connection: object, command: Command[R]) -> R:
        accepted = self.runtime.store.batches.accept(connection)
        reply: R = self.runtime.transactor.within(accepted, command, confined=True).replies[0]
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def close(self) -> None:
        """Finish publishing, and close the connections. The engine opens them again if it is used."""
        runtime, self._runtime = self._runtime, None
        if runtime:
            runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def at_exit(self) -> None:
        self.close()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        if self._runtime:
            self._inherited.append(self._runtime)  # Collecting it would close sockets that the parent uses.
            self._runtime = None
