"""Eager mode as tests need it: the outbox goes to a list."""

from dataclasses import dataclass
from typing import Any

from orchestrator.coordinator.batch import Batch
from orchestrator.model import documents
from orchestrator.runtime.eager import EagerRuntime
from orchestrator.runtime.once import once
from orchestrator.store.writes import outbox


@dataclass(frozen=True)
class Published:
    """A message that a task has committed to the outbox."""

    exchange: str
    routing_key: str
    body: Any
    id: str
    mandatory: bool = True


class SandboxRuntime(EagerRuntime):
    @once
    def published(self) -> list[Published]:
        return []

    def announce(self, batch: Batch) -> None:
        if batch.messages:
            self.published += (
                Published(m.exchange, m.routing_key, documents.parse_marked(m.body), m.id, m.mandatory)
                for m in batch.messages
            )
            with self.database.write() as connection:
                outbox.remove(connection, [message.id for message in batch.messages])
        super().announce(batch)

    def relay_messages(self) -> None:
        pass
