"""The ways in which tests reach past an engine's public names. When its insides change, change them here.

Tests of one inner part, such as a connection pool or the reaper, import that part themselves.
To play a worker's part, use `by_hand`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from sqlalchemy import Connection, Table, func, select

from orchestrator import Orchestrator
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Command, NodeId
from orchestrator.model.fleet import Presence
from orchestrator.model.state import Node
from orchestrator.runtime.celery import notices
from orchestrator.store import loading
from orchestrator.store import tables as tables
from orchestrator.store.writes import fleet, saving

# The clock


def microseconds(engine: Orchestrator) -> int:
    """The engine's time, in the unit that the tables use."""
    return engine.runtime.clock.now()


def now(engine: Orchestrator) -> datetime:
    return datetime.fromtimestamp(microseconds(engine) / SECOND, UTC)


def jump(engine: Orchestrator, duration: timedelta) -> None:
    """Move the engine's clock. Nothing runs on the way, as in an outage."""
    engine.runtime.clock.skew += duration // timedelta.resolution


def jump_to(engine: Orchestrator, moment: datetime) -> None:
    jump(engine, moment - now(engine))


def settle(engine: Orchestrator) -> None:
    """Make an eager engine do all that is due."""
    engine.runtime.settle()


def run_until(engine: Orchestrator, moment: datetime) -> None:
    """Move an eager engine's clock, and do all that falls due on the way."""
    engine.runtime.skip_until(lambda: False, (moment - now(engine)).total_seconds())


# The database


def reading(engine: Orchestrator) -> AbstractContextManager[Connection]:
    return engine.runtime.store.database.read()


def writing(engine: Orchestrator) -> AbstractContextManager[Connection]:
    """A transaction, which commits when the block ends."""
    return engine.runtime.store.database.write()


def count_rows(engine: Orchestrator, table: Table, *conditions: Any) -> int:
    with reading(engine) as connection:
        return connection.execute(select(func.count()).select_from(table).where(*conditions)).scalar_one()


def stored_nodes(engine: Orchestrator, run_id: str, first: int = 0) -> list[Node]:
    with reading(engine) as connection:
        return loading.nodes_between(connection, run_id, first)


def commit_together(engine: Orchestrator, commands: list[Command[Any]]) -> list[Any]:
    """Returns each command's reply, or its error."""
    return engine.runtime.call_many(commands)


def forget_idle_keys(engine: Orchestrator) -> None:
    """Delete the stored state of the limits' keys that are not in use, as a reaper does from time to time."""
    engine.runtime.store.due_work.forget_key_states(microseconds(engine), 100)


def record_definitions(engine: Orchestrator) -> None:
    """Store the engine's definitions, as a worker does when it starts."""
    with writing(engine) as connection:
        fleet.put_definitions(connection, engine.registry.definitions())


def record_presence(engine: Orchestrator, presence: Presence) -> None:
    with writing(engine) as connection:
        fleet.put_presence(connection, presence)


# The broker and the worker


def queue_depth(engine: Orchestrator, queue: str) -> int | None:
    """How many messages wait on the broker."""
    return engine.runtime.broker.depth(queue)


def queue_name(engine: Orchestrator, queue: str) -> str:
    """What the queue is called on the broker."""
    return engine.runtime.broker.queues.get(queue).name


def send_message(engine: Orchestrator, action: str, nodes: list[NodeId]) -> None:
    """Tell the default queue's workers, in one message, that these nodes of one task are ready."""
    notice = notices.Notice(notices.Address("default", action), nodes, microseconds(engine))
    engine.runtime.dispatcher.pass_on(notice)


def publishing_has_failed(engine: Orchestrator) -> bool:
    return bool(engine.runtime.broker.trouble.error)


def is_eager(engine: Orchestrator) -> bool:
    return not engine.runtime.mode.has_fleet


def script_cache(engine: Orchestrator) -> Any:
    """The suspended scripts that an eager engine's worker keeps."""
    return engine.runtime.worker.executor.scripts


# Races


def before_the_next_save(monkeypatch: pytest.MonkeyPatch, interrupt: Callable[[], object]) -> None:
    """Call `interrupt` once, after this process's next commit has read and decided, and before it writes."""
    save = saving.save

    def interrupted(*arguments: Any, **options: Any) -> Any:
        monkeypatch.setattr(saving, "save", save)
        interrupt()
        return save(*arguments, **options)

    monkeypatch.setattr(saving, "save", interrupted)
