"""Eager mode as tests need it: the outbox goes to a list, and a blocked run ends the wait for it."""

from dataclasses import dataclass
from typing import Any

from orchestrator.coordinator.batch import Batch
from orchestrator.model import documents
from orchestrator.model.state import Run
from orchestrator.runtime.eager import EagerRuntime
from orchestrator.runtime.once import once
from orchestrator.store import lanes, outbox


@dataclass(frozen=True)
class Published:
    """A message that a task has committed to the outbox."""

    exchange: str
    routing_key: str
    body: Any
    id: str


class SandboxRuntime(EagerRuntime):
    @once
    def published(self) -> list[Published]:
        return []

    @once
    def blocked(self) -> dict[str, Run]:
        return {}

    def announce(self, batch: Batch) -> None:
        for run in batch.touched.values():
            if run.blocked:
                self.blocked[run.id] = run
            else:
                self.blocked.pop(run.id, None)
        if batch.messages:
            self.published += (
                Published(m.exchange, m.routing_key, documents.parse(m.body), m.id) for m in batch.messages
            )
            with self.database.write() as connection:
                outbox.remove(connection, [message.id for message in batch.messages])
        super().announce(batch)

    def relay_messages(self) -> None:
        pass

    def blocked_in(self, run: Run) -> list[Run]:
        """The blocked runs of this run's hierarchy."""
        return [other for other in self.blocked.values() if other.root_workflow_id == run.root_workflow_id]

    def wait_closed(self, run_id: str, timeout: float | None) -> Run | None:
        """Skipping on past a block would only hide its cause behind the run's timeout."""

        def stored() -> Run:
            with self.database.polling() as connection:
                return lanes.runs_by_id(connection, [run_id])[0]

        def done() -> bool:
            run = stored()
            return run.closed_at is not None or bool(self.blocked_in(run))

        self.skip_until(done, timeout)
        run = stored()
        return None if run.closed_at is None else run
