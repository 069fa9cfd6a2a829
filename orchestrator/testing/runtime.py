"""Eager mode as tests need it: the kit's middleware is installed, and the outbox goes to a list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from orchestrator.authoring.registry import Registry
from orchestrator.model import documents
from orchestrator.model.commits import Commit
from orchestrator.runtime.eager import EagerRuntime
from orchestrator.settings import Settings
from orchestrator.testing.recording import Recorder
from orchestrator.testing.waits import PostOffice

if TYPE_CHECKING:
    from celery import Celery


@dataclass(frozen=True)
class Published:
    """A message that a task has committed to the outbox."""

    exchange: str
    routing_key: str
    body: Any
    id: str
    mandatory: bool = True


class SandboxRuntime(EagerRuntime):
    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        app: Callable[[], "Celery"],
        recorder: Recorder,
        post_office: PostOffice,
    ) -> None:
        super().__init__(settings, registry, app, joined=False, middleware=[post_office, recorder])
        self._post_office = post_office
        self.lifespan.remedy = "Set workflows.resources to a stand-in, or workflows.lifespan to the engine's lifespan."
        self.published: list[Published] = []
        self.listeners.insert(0, self._observe)

    def _observe(self, commit: Commit) -> None:
        self._post_office.committed(commit, self.clock)
        if commit.messages:
            self.published += (
                Published(m.exchange, m.routing_key, documents.parse_marked(m.body), m.id, m.mandatory)
                for m in commit.messages
            )
            self.store.outbox.remove([message.id for message in commit.messages])

    def relay_messages(self) -> None:
        pass
