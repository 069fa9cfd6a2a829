"""Applies commands in one transaction: read, decide, and save if nothing changed meanwhile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.coordinator.apply import apply, prepare
from orchestrator.coordinator.batch import Batch
from orchestrator.coordinator.payloads import Payloads
from orchestrator.model.commands import Command, Leased
from orchestrator.model.errors import Busy, OrchestratorError
from orchestrator.model.results import JsonPayloads
from orchestrator.runtime.clock import Clock, new_id
from orchestrator.runtime.commit.run_cache import RunCache
from orchestrator.store.connections.database import Database
from orchestrator.store.loading import SqlSource
from orchestrator.store.sql import Link
from orchestrator.store.writes import saving

TRIES = 8


@dataclass(slots=True)
class Done:
    batch: Batch
    replies: list[Any]  # a refusal is its command's reply


class Transactor:
    """Not thread-safe, except for `within`."""

    def __init__(self, database: Database, clock: Clock, sends: Callable[[], bool]) -> None:
        self.database, self.clock, self._sends = database, clock, sends
        self.new_id = new_id
        self.payloads: Payloads = JsonPayloads()
        self.held = RunCache()

    def commit(self, commands: Sequence[Command[Any]], repeated: bool = False) -> Done:
        """The first try takes no lock before its save. Later ones lock what the tries before them read."""
        run_ids: set[str] = set()
        state_keys: set[str] = set()
        trusted = {command.run_id for command in commands if isinstance(command, Leased)}
        self.clock.now()  # it may need the database, so let it do that outside the transaction
        for tried in range(TRIES):
            batch = None
            try:
                with self.database.direct(writes=True, locks=tried > 0) as connection:
                    saving.lock(connection, run_ids, state_keys)
                    source = SqlSource(connection, self.held.get, trusted)
                    batch = Batch(source, self.payloads, self.clock.now(), self.new_id, self._sends(), repeated)
                    return Done(batch, _decide_and_save(connection, batch, commands))
            except BaseException as error:
                self.held.forget(batch.runs if batch else ())
                if not isinstance(error, saving.Stale) or batch is None:
                    raise
                run_ids.update(batch.runs)
                state_keys.update(batch.key_states)
        raise Busy("Other processes keep changing the same runs.")

    def within(self, connection: object, command: Command[Any], sends: bool = False) -> Done:
        """Apply a command inside somebody else's transaction, which stays usable whatever happens."""
        run_ids: set[str] = set()
        state_keys: set[str] = set()
        link = self.database.adapt(connection)
        for _ in range(TRIES):
            saving.lock(link, run_ids, state_keys)
            batch = Batch(SqlSource(link), self.payloads, self.clock.now(), self.new_id, sends)
            try:
                with link.savepoint():
                    return Done(batch, _decide_and_save(link, batch, [command]))
            except saving.Stale:
                run_ids.update(batch.runs)
                state_keys.update(batch.key_states)
        raise Busy("Another process changed the same run. Roll back, and try the transaction again.")


def _decide_and_save(connection: Link, batch: Batch, commands: Sequence[Command[Any]]) -> list[Any]:
    try:
        prepare(batch, commands)
        replies = [_reply(batch, command) for command in commands]
    except Exception as error:
        saving.check_after(error, connection, batch)
        raise
    saving.save(connection, batch)
    return replies


def _reply(batch: Batch, command: Command[Any]) -> Any:
    writes = batch.writes
    try:
        return apply(batch, command)
    except OrchestratorError as refusal:
        if batch.writes != writes:  # it got part of the way, so this batch cannot be saved
            raise
        return refusal.with_traceback(None)
