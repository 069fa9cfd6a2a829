"""Applies commands in one transaction: read, decide, and save if nothing changed meanwhile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, IntegrityError

from orchestrator.coordinator.apply import apply, prepare
from orchestrator.coordinator.batch import Batch
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Command, Held
from orchestrator.model.errors import Busy, OrchestratorError, Unavailable
from orchestrator.model.state import FINAL, Run, State
from orchestrator.runtime.clock import Clock, new_id
from orchestrator.store import saving
from orchestrator.store.database import Database
from orchestrator.store.loading import SMALL_RUN, SqlSource
from orchestrator.store.sql import Runner

TRIES = 8
MOST_HELD = 4096
HELD_FOR = 10 * SECOND
LARGE_OUTPUT = 4096
_UNIQUE_VIOLATIONS = {"23505", "SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY"}


@dataclass(slots=True)
class Done:
    batch: Batch
    replies: list[Any]  # a refusal is its command's reply


class Transactor:
    """Not thread-safe, except for `within`."""

    def __init__(self, database: Database, clock: Clock, sends: Callable[[], bool]) -> None:
        self.database, self.clock, self._sends = database, clock, sends
        self.new_id = new_id
        self._held: dict[str, Run] = {}  # runs with a running node, as this process last wrote them
        self._held_at: dict[str, int] = {}  # oldest first

    def commit(self, commands: Sequence[Command[Any]], repeated: bool = False) -> Done:
        """The first try takes no lock before its save. Later ones lock what the tries before them read."""
        run_ids: set[str] = set()
        cell_keys: set[str] = set()
        trusted = {command.run_id for command in commands if isinstance(command, Held)}
        self.clock.now()  # it may need the database, so let it do that outside the transaction
        for tried in range(TRIES):
            batch = None
            try:
                with self.database.committing(locking=tried > 0) as connection:
                    saving.lock(connection, run_ids, cell_keys)
                    source = SqlSource(connection, self._held, trusted)
                    batch = Batch(source, self.clock.now(), self.new_id, self._sends(), repeated)
                    return Done(batch, _decide_and_save(connection, batch, commands))
            except BaseException as error:
                for run_id in batch.runs if batch else ():
                    self._held.pop(run_id, None)
                if not isinstance(error, saving.Stale) or batch is None:
                    raise
                run_ids.update(batch.runs)
                cell_keys.update(batch.cells)
        raise Busy("Other processes keep changing the same runs.")

    def within(self, connection: Connection, command: Command[Any], sends: bool = False) -> Done:
        """Apply a command inside somebody else's transaction, which stays usable whatever happens."""
        run_ids: set[str] = set()
        cell_keys: set[str] = set()
        for _ in range(TRIES):
            saving.lock(connection, run_ids, cell_keys)
            batch = Batch(SqlSource(connection, {}), self.clock.now(), self.new_id, sends)
            try:
                with saving.savepoint(connection):
                    return Done(batch, _decide_and_save(connection, batch, [command]))
            except saving.Stale:
                run_ids.update(batch.runs)
                cell_keys.update(batch.cells)
        raise Busy("Another process changed the same run. Roll back, and try the transaction again.")

    def remember(self, batch: Batch) -> None:
        """After a commit, keep the runs whose next outcome is likely to come to this process."""
        for run in batch.touched.values():
            run.version += 1
            small = run.tally.size <= SMALL_RUN
            running = False
            for node in (*run.changed.values(), *run.added.values()):
                if node.state is State.RUNNING:
                    running = True
                elif (not small and node.state is not State.WAITING) or len(node.output or "") > LARGE_OUTPUT:
                    run.nodes.pop(node.seq, None)
                    run.whole = run.whole and node.state in FINAL
            run.fresh, run.added, run.rewritten, run.changed, run.news = False, {}, {}, {}, []
            self._held.pop(run.id, None)
            self._held_at.pop(run.id, None)
            if running or (run.closed_at is None and any(n.state is State.RUNNING for n in run.nodes.values())):
                self._held[run.id], self._held_at[run.id] = run, batch.now
        # A run whose last outcome went to another process is never written here again.
        while self._held_at:
            oldest = next(iter(self._held_at))
            if len(self._held_at) <= MOST_HELD and self._held_at[oldest] > batch.now - HELD_FOR:
                break
            del self._held_at[oldest]
            self._held.pop(oldest, None)


def _decide_and_save(connection: Runner, batch: Batch, commands: Sequence[Command[Any]]) -> list[Any]:
    try:
        prepare(batch, commands)
        replies = [_reply(batch, command) for command in commands]
    except Exception as error:
        # Rows that were read at different moments can disagree, which is no fault if they are stale.
        if not isinstance(error, Unavailable | DBAPIError):
            saving.check(connection, batch)
        raise
    try:
        saving.save(connection, batch)
    except IntegrityError as error:
        if (getattr(error.orig, "sqlstate", None) or getattr(error.orig, "sqlite_errorname", "")) in _UNIQUE_VIOLATIONS:
            raise saving.Stale from error
        raise
    return replies


def _reply(batch: Batch, command: Command[Any]) -> Any:
    writes = batch.writes
    try:
        return apply(batch, command)
    except OrchestratorError as refusal:
        if batch.writes != writes:  # it got part of the way, so this batch cannot be saved
            raise
        return refusal.with_traceback(None)
