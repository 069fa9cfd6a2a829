"""The hooks that a process starts when it closes or blocks a run: its own, and those that workers have recorded."""

from collections.abc import Sequence

from orchestrator.authoring.registry import Registry
from orchestrator.coordinator.batch import Batch
from orchestrator.model.bounds import SECOND
from orchestrator.model.hooks import HookSpec

TRUSTED_FOR = SECOND


class KnownHooks:
    """It reads the table at most once a second, so that closing a run takes no statement of its own."""

    def __init__(self, registry: Registry | None = None) -> None:
        self._registry = registry or Registry()
        self._known: tuple[int, int, Sequence[HookSpec]] = (-1, 0, ())  # Threads share it, so it is replaced whole.

    def __call__(self, batch: Batch) -> Sequence[HookSpec]:
        revision, read_at, hooks = self._known
        if revision != self._registry.revision or abs(batch.now - read_at) > TRUSTED_FOR:
            revision = self._registry.revision
            hooks = [*{hook.name: hook for hook in (*batch.source.hooks(), *self._registry.hooks())}.values()]
            self._known = revision, batch.now, hooks
        return hooks

    def forget(self) -> None:
        self._known = (-1, 0, ())
