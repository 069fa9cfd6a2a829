"""The handle of a run: wait for it, signal it, and operate on it."""

import math
import time
from collections.abc import Generator
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from orchestrator.authoring.payloads.codec import ANY, Codec, Stored
from orchestrator.authoring.signals import Signal, Update
from orchestrator.client import starts, updates
from orchestrator.client.filters import Values
from orchestrator.client.reading.records import RunReader
from orchestrator.model import commands, documents
from orchestrator.model.bounds import SECOND, check_name, micros
from orchestrator.model.commands import ResetReport, Target
from orchestrator.model.errors import Invalid, NotFound, RunFailed, StillRunning, nearest
from orchestrator.model.state import Node, Run, Status
from orchestrator.runtime.clock import new_id
from orchestrator.runtime.events.watcher import MEMORY_SECONDS

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from sqlalchemy.orm import Session

    from orchestrator.client.engine import Orchestrator
    from orchestrator.client.views.base import Page, RunSummary
    from orchestrator.client.views.detail import RunDetail
    from orchestrator.client.views.graphs import GraphPage, HistoryEvent, NodeDetail

R = TypeVar("R", covariant=True)
T = TypeVar("T")
Reply = TypeVar("Reply")

STAGE_QUERIES = ("currentStep", "stage")
NO_RESULT: Any = object()


class RunHandle(Generic[R]):
    """With a `run_id`, it follows that run through continue-as-new and a reset while open, and reaches no other."""

    def __init__(
        self,
        engine: "Orchestrator",
        workflow_id: str,
        run_id: str | None,
        result: Codec,
        created: bool = False,
        open_at: float = -math.inf,
    ) -> None:
        self._open_at = open_at  # by `time.monotonic`
        self.engine, self.workflow_id, self.run_id, self._result = engine, workflow_id, run_id, result
        self.created = created
        """Whether the start that gave this handle made a new run."""

    def __repr__(self) -> str:
        return f"<run {self.workflow_id!r} {self.run_id or 'latest'}>"

    @property
    def _target(self) -> Target:
        return Target(self.workflow_id, self.run_id)

    @property
    def reader(self) -> RunReader:
        return RunReader(self.engine.runtime, self.workflow_id, self.run_id, follows=self.created)

    def row(self, follow: bool = False) -> Run:
        """The stored run, without its nodes. `follow` goes on to any run that took over from it."""
        return self.reader.row(follow)

    @property
    def status(self) -> Status:
        return self.row(follow=True).status

    def wait(self, timeout: timedelta | None = None) -> Run:
        """The run once it has closed, or as it stands when the timeout passes."""
        left = None if timeout is None else micros(timeout, "timeout") / SECOND
        runtime = self.engine.runtime
        run, open_at = None, self._open_at
        if time.monotonic() - open_at > MEMORY_SECONDS:
            open_at, run = time.monotonic(), self.row(follow=True)
        run_id = run.id if run else self.run_id
        while run_id and (run is None or run.status is Status.RUNNING or run.info.next_run_id):
            began = runtime.monotonic()
            run = runtime.wait_closed(run_id, left, open_at)
            if run is None:
                break
            run_id = run.info.next_run_id
            left = None if left is None else max(left - (runtime.monotonic() - began), 0)
        return run or self.row(follow=True)

    def result(self, timeout: timedelta | None = None) -> R:
        """Raises `RunFailed` if the run closed without completing, and `StillRunning` after the timeout."""
        run = self.wait(timeout)
        if run.status is Status.RUNNING:
            why = f"It is blocked: {run.blocked}" if run.blocked else self._of(run.id).describe().waiting_for
            raise StillRunning(f"Workflow {self.workflow_id!r} is still running. {why or ''}".strip())
        if run.status is not Status.COMPLETED:
            failed = RunFailed(self.workflow_id, run.status, run.info.failure, run.info.standing, run.info.in_doubt)
            if run.info.failure and run.info.failure.traceback:
                failed.add_note(f"\nWhere it failed:\n{run.info.failure.traceback}")
            raise failed
        result: R = self._result.load(run.result or "null", f"result of {run.workflow}")
        return result

    def query(self, name: str = "currentStep") -> Any:
        """The run's stage, or a value that its script published. It needs no worker, and works on closed runs."""
        info = self.row(follow=self.created).info
        if name in info.published:
            return documents.parse(info.published[name])
        if name in STAGE_QUERIES:
            return info.stage
        known = [*STAGE_QUERIES, *info.published]
        hint = nearest(name, known) or f" It has {', '.join(known)}."
        raise Invalid(f"Workflow {self.workflow_id!r} has no query {name!r}.{hint}", "name")

    def describe(self) -> "RunDetail":
        """What the run has done, and what it waits for."""
        from orchestrator.client.reading import detail

        return detail.describe(self.reader)

    def graph(self, *, fold: bool = False, limit: int = 1000, cursor: str | None = None) -> "GraphPage":
        """A page of nodes. With `fold`, a map's items and their undos are given only as counts."""
        from orchestrator.client.reading import graphs

        return graphs.page(self.reader, fold, limit, cursor)

    def outline(self) -> list[Node]:
        """Every node as it is stored, without its output."""
        with self.reader.record() as record:
            return record.outline()

    def node(self, name: str) -> "NodeDetail":
        """One node, with its whole input and output and every attempt's error."""
        from orchestrator.client.reading import graphs

        return graphs.node(self.reader, name)

    def history(
        self, *, limit: int = 1000, cursor: str | None = None, newest_first: bool = False
    ) -> "Page[HistoryEvent]":
        from orchestrator.client.reading import history

        return history.page(self.reader, limit, cursor, newest_first)

    @overload
    def events(self, after: int = 0) -> "Generator[HistoryEvent, None, None]": ...
    @overload
    def events(self, after: int = 0, *, idle: timedelta) -> "Generator[HistoryEvent | None, None, None]": ...
    def events(self, after: int = 0, *, idle: timedelta | None = None) -> "Generator[HistoryEvent | None, None, None]":
        """Each event after that id, as it comes, until the run closes. Gives None after each quiet `idle`."""
        from orchestrator.client.reading import history

        return history.stream(self.reader, after, idle)

    def children(
        self, *, status: Values = None, workflow_type: Values = None, limit: int = 100, cursor: str | None = None
    ) -> "Page[RunSummary]":
        """A page of the runs that this one started, oldest first."""
        from orchestrator.client.reading import listing

        return listing.children(self.reader, {"status": status, "workflow_type": workflow_type}, limit, cursor)

    @overload
    def signal(
        self,
        signal: Signal[None] | str,
        *,
        idempotency_key: str | None = None,
        keep: bool = False,
        connection: "Connection | Session | None" = None,
    ) -> None: ...
    @overload
    def signal(
        self,
        signal: Signal[T] | str,
        payload: T,
        *,
        idempotency_key: str | None = None,
        keep: bool = False,
        connection: "Connection | Session | None" = None,
    ) -> None: ...
    def signal(
        self,
        signal: Signal[Any] | str,
        payload: Any = None,
        *,
        idempotency_key: str | None = None,
        keep: bool = False,
        connection: "Connection | Session | None" = None,
    ) -> None:
        """Returns once the signal is committed. With `keep`, it waits for the workflow's next run if none is open."""
        if isinstance(signal, str):
            payload = self._checked(signal, payload, may_be_absent=keep or connection is not None)
        delivery = starts.delivery(signal, payload, starts.check_key(idempotency_key))
        asked_at = time.monotonic()
        receiver = self.engine.commit(commands.SendSignal(self._target, delivery, keep), connection)
        if receiver and receiver == self.run_id and connection is None:  # a caller's own commit is not announced
            self._open_at = asked_at

    def _checked(self, signal: str, payload: Any, may_be_absent: bool = False) -> Any:
        check_name(signal, "signal name")
        try:
            workflow = self.row().workflow
        except NotFound:
            if may_be_absent:
                return payload
            raise
        return Stored(self.engine.catalog.payload(workflow, signal, payload))

    @overload
    def update(
        self,
        update: Update[T, Reply],
        payload: T,
        timeout: timedelta | None = None,
        *,
        idempotency_key: str | None = None,
    ) -> Reply: ...
    @overload
    def update(
        self,
        update: str,
        payload: Any = None,
        timeout: timedelta | None = None,
        *,
        idempotency_key: str | None = None,
    ) -> Any: ...
    def update(
        self,
        update: Update[Any, Any] | str,
        payload: Any = None,
        timeout: timedelta | None = None,
        *,
        idempotency_key: str | None = None,
    ) -> Any:
        """Signal a script and wait for its handler's reply. Raises `Refused` if the handler refuses."""
        signal, codec = (update, ANY) if isinstance(update, str) else (update.signal, update.reply)
        name, key = update if isinstance(update, str) else update.name, idempotency_key or new_id()
        left = None if timeout is None else micros(timeout, "timeout") / SECOND
        self.signal(signal, payload, idempotency_key=key)
        return codec.load(updates.answer(self.reader, name, key, left), f"reply to {name!r}")

    def cancel(self, reason: str | None = None) -> bool:
        """Stop forward work and compensate. Returns False, and changes nothing, if the run is closed or stopping."""
        return self.engine.commit(commands.Cancel(self._target, reason))

    def terminate(self, reason: str | None = None) -> None:
        """End the run at once, with no compensation."""
        self.engine.commit(commands.Terminate(self._target, reason))

    def pause(self, reason: str | None = None) -> bool:
        """Start no more tasks or children. Timers, signals and the run's timeout go on. False if already paused."""
        return self.engine.commit(commands.Pause(self._target, reason))

    def resume(self, reason: str | None = None) -> bool:
        return self.engine.commit(commands.Resume(self._target, reason))

    def retry(self, node: str | None = None, reason: str | None = None) -> "RunHandle[R]":
        """Try backing-off or blocked nodes now. Nodes that have failed take a reset, and so a new run."""
        return self._of(self.engine.commit(commands.RetryNode(self._target, reason, new_id(), node)))

    def skip(self, node: str, result: Any = NO_RESULT, reason: str | None = None) -> "RunHandle[R]":
        """Without a result, whatever needs the node is skipped too. With one, even None, the run goes on with it."""
        document = None if result is NO_RESULT else ANY.dump(result, "result")
        return self._of(self.engine.commit(commands.SkipNode(self._target, reason, new_id(), node, document)))

    def reset(
        self,
        node: str | None = None,
        *,
        event_id: int | None = None,
        reason: str | None = None,
        dry_run: bool = False,
        redeliver: bool = True,
        repeat_standing: bool = False,
    ) -> ResetReport:
        """Make a new run that goes on from a node, given by its name or by one of its events.

        It refuses to repeat a step whose undo has not run, unless `repeat_standing` is set. A dry run names them.
        """
        if (node is None) == (event_id is None):
            raise Invalid("A reset needs either a node or an event id.", "node")
        target, at = (self._target, node or "") if event_id is None else self._node_of_event(event_id)
        return self.engine.commit(commands.Reset(target, reason, new_id(), at, redeliver, dry_run, repeat_standing))

    def _node_of_event(self, event_id: int) -> tuple[Target, int]:
        with replace(self.reader, follows=False).record() as record:
            run, seq = record.run, record.node_of_event(event_id)
        if seq is None:
            raise Invalid(
                f"Event {event_id} of {self.workflow_id!r} is not about a node. Use a resetEventId.",
                "eventId",
            )
        return Target(run.workflow_id, run.id, exact=True), seq

    def undo(self, node: str | None = None, result: Any = NO_RESULT, reason: str | None = None) -> "RunHandle[None]":
        """Run the undo of a closed run's step in doubt, or of all of them. Returns the run that does it.

        `result` is what the step returned, for an undo that needs it.
        """
        from orchestrator.client import doubts

        document = None if result is NO_RESULT else ANY.dump(result, "result")
        started = self.engine.commit(commands.UndoDoubt(doubts.target(self.reader), reason, new_id(), node, document))
        return RunHandle(self.engine, started.workflow_id, started.run_id, ANY, created=True)

    def dismiss(self, node: str | None = None, reason: str | None = None) -> int:
        """Close the doubt over a step, or over all of them, and run no undo. Returns how many steps that was."""
        from orchestrator.client import doubts

        return self.engine.commit(commands.DismissDoubt(doubts.target(self.reader), reason, node))

    def _of(self, run_id: str) -> "RunHandle[R]":
        return RunHandle(self.engine, self.workflow_id, run_id, self._result)
