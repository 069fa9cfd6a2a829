"""`Orchestrator`: the entry point. One is safe to share between threads and across a fork."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from orchestrator import process_hooks
from orchestrator.authoring.definitions import Declared
from orchestrator.authoring.payloads.codec import ANY, Codec
from orchestrator.authoring.policies import check_count
from orchestrator.authoring.registry import Registry
from orchestrator.authoring.steps import Step
from orchestrator.client import starts
from orchestrator.client.catalog import Catalog
from orchestrator.client.filters import Filters, Verb
from orchestrator.client.handle import RunHandle
from orchestrator.client.modules import load_celery_app, load_module
from orchestrator.client.starts import StartOptions
from orchestrator.model.bounds import check_name
from orchestrator.model.commands import Command, Started, StartRun
from orchestrator.model.errors import Invalid, SettingsError
from orchestrator.model.state import Status
from orchestrator.runtime.once import once
from orchestrator.runtime.process import Runtime
from orchestrator.settings import MEMORY, Overrides, Settings

if TYPE_CHECKING:
    from celery import Celery
    from sqlalchemy import Connection
    from sqlalchemy.orm import Session

    from orchestrator.client.bulk import BulkReport
    from orchestrator.client.json_graphs.graph_document import GraphDocument
    from orchestrator.client.outbox import Outbox
    from orchestrator.client.retention import Retention
    from orchestrator.client.schedules import Schedules
    from orchestrator.client.views.base import Page, RunSummary
    from orchestrator.client.views.fleet import Fleet, Health
    from orchestrator.runtime.hosts.binding import Binding

R = TypeVar("R")


class Orchestrator(process_hooks.ProcessAware):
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
            self.settings = replace(self.settings, broker_url=self._joined.conf.broker_write_url or "amqp://")
            self._binding  # noqa: B018 - its workers must know our task before they start
        process_hooks.join(self)

    def load(self, module: str | ModuleType | Declared) -> None:
        if isinstance(module, Declared):
            self.registry.add([module])
        else:
            self.registry.scan(load_module(module) if isinstance(module, str) else module)

    @once
    def _binding(self) -> "Binding":
        from orchestrator.runtime.celery.broker import make_app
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
        kind, settings = Runtime, self.settings
        if self._eager or ("_binding" in vars(self) and self.celery.conf.task_always_eager):
            from orchestrator.runtime.eager import EagerRuntime

            kind = EagerRuntime
            if not self._own_database:  # a test must never reach the database that the environment names
                settings = replace(settings, database_url="sqlite://")
        runtime = kind(settings, self.registry, lambda: self.celery, self._joined is not None)
        if runtime.database.in_memory and not runtime.eager:
            raise SettingsError("A database in memory would lose every run. Name a file, as in sqlite:///flows.db.")
        return runtime

    @property
    def catalog(self) -> Catalog:
        if self._catalog is None or self._catalog.runtime is not self.runtime:
            self._catalog = Catalog(self.runtime)
        return self._catalog

    @property
    def schedules(self) -> "Schedules":
        from orchestrator.client.schedules import Schedules

        return Schedules(self)

    @property
    def retention(self) -> "Retention":
        from orchestrator.client.retention import Retention

        return Retention(self)

    @property
    def outbox(self) -> "Outbox":
        from orchestrator.client.outbox import Outbox

        return Outbox(self)

    def running(
        self, concurrency: int = 16, queues: Sequence[str] | None = None, *, reaper: bool = True
    ) -> AbstractContextManager[None]:
        """Run a worker and the reaper on threads of this process, for the length of a `with` block."""
        from orchestrator.runtime.hosts import embedded

        if self.runtime.eager:
            return nullcontext()
        return embedded.running(self.runtime, self._binding, check_count(concurrency, "concurrency"), queues, reaper)

    def start(
        self,
        call: Step[R],
        *,
        connection: "Connection | Session | None" = None,
        **options: Unpack[StartOptions],
    ) -> RunHandle[R]:
        """Returns once the run is committed. Given the caller's `connection`, it commits or rolls back with that."""
        return self.submit(starts.from_step(self.registry, call, options), call.codec, connection)

    def start_many(self, calls: Iterable[Step[R]], **options: Unpack[StartOptions]) -> list[RunHandle[R]]:
        """Start runs in bulk. Bad input stores nothing. If an id is taken, it raises after the others start."""
        steps = list(calls)
        asked_at = time.monotonic()
        replies = self.runtime.call_many([starts.from_step(self.registry, step, options) for step in steps])
        return [self._handle(reply, step.codec, asked_at) for step, reply in zip(steps, replies, strict=True)]

    def start_by_name(self, workflow: str, input: Any = None, **options: Unpack[StartOptions]) -> RunHandle[Any]:
        """Start a workflow whose code this process need not have. `input` is a JSON value."""
        return self.submit(self.command_by_name(workflow, input, options))

    def start_graph(
        self, graph: "bytes | str | Mapping[str, Any] | GraphDocument", **options: Unpack[StartOptions]
    ) -> RunHandle[Any]:
        """Start a graph given as JSON. The options override the document's."""
        from orchestrator.client.json_graphs import compiler

        return self.submit(compiler.command(self.catalog, graph, options))

    def command_by_name(self, workflow: str, input: Any, options: StartOptions) -> StartRun:
        """A checked start, which stores nothing until it is submitted."""
        return starts.from_name(self.catalog, workflow, input, options)

    def submit(
        self, command: StartRun, result: Codec = ANY, connection: "Connection | Session | None" = None
    ) -> RunHandle[Any]:
        asked_at = time.monotonic()
        return self._handle(self.commit(command, connection), result, asked_at)

    def _handle(self, started: Started | BaseException, result: Codec, asked_at: float) -> RunHandle[Any]:
        if isinstance(started, BaseException):
            raise started
        open_at = asked_at if started.created else -math.inf
        return RunHandle(self, started.workflow_id, started.run_id, result, started.created, open_at)

    def commit(self, command: Command[R], connection: "Connection | Session | None" = None) -> R:
        if connection is None:
            return self.runtime.call(command)
        with self.runtime.database.read():  # sets an empty database up
            pass
        own: Any = connection.connection() if hasattr(connection, "get_bind") else connection  # type: ignore[operator]
        if not self.runtime.database.is_same_as(own):
            raise Invalid(
                f"The connection must be to the engine's own database, {self.runtime.database}.", "connection"
            )
        reply: R = self.runtime.transactor.within(own, command).replies[0]
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def run(self, workflow_id: str, run_id: str | None = None) -> RunHandle[Any]:
        """The handle of a workflow id's latest run, or of one run."""
        return RunHandle(self, check_name(workflow_id, "workflow id"), run_id and check_name(run_id, "run id"), ANY)

    # The modules that read are slow to import, and a process that only starts runs never needs them.

    def list(
        self,
        query: str | None = None,
        *,
        sort: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
        **filters: Unpack[Filters],
    ) -> "Page[RunSummary]":
        """A page of runs, newest first. `sort` is what follows ORDER BY, such as "CloseTime DESC"."""
        from orchestrator.client.reading import listing

        return listing.page(self.runtime, query, filters, sort, limit, cursor)

    def count(self, query: str | None = None, **filters: Unpack[Filters]) -> int:
        return sum(self.counts_by_status(query, **filters).values())

    def counts_by_status(self, query: str | None = None, **filters: Unpack[Filters]) -> dict[Status, int]:
        """Has all seven statuses."""
        from orchestrator.client.reading import listing

        return listing.counts(self.runtime, query, filters)

    def bulk(
        self,
        verb: Verb,
        query: str | None = None,
        *,
        node: str | None = None,
        reason: str | None = None,
        repeat_standing: bool = False,
        everything: bool = False,
        dry_run: bool = False,
        progress: Callable[[int, int], object] | None = None,
        **filters: Unpack[Filters],
    ) -> "BulkReport":
        """Apply a verb to the runs that match now. `progress` gets (done, total), first with none done.

        A dry run only counts. With no query or filter, it refuses unless `everything` is set.
        """
        from orchestrator.client import bulk

        order = bulk.Order(verb, node, reason, repeat_standing)
        return bulk.apply(self.runtime, order, query, filters, everything, dry_run, progress)

    def fleet(self) -> "Fleet":
        """Queues, workers, the reaper, blocked runs, limits and the outbox."""
        from orchestrator.client.reading import fleet

        return fleet.survey(self.runtime)

    def health(self) -> "Health":
        """Answers within a few seconds, whatever is down."""
        from orchestrator.client.reading import health

        return health.check(self.runtime)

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
