"""The recorded hooks, as they are shown and deleted."""

from orchestrator.client import actors
from orchestrator.client.views.base import View
from orchestrator.model.bounds import check_name
from orchestrator.model.errors import Conflict, NotFound, nearest
from orchestrator.runtime.process import Runtime


class HookView(View):
    name: str
    on: list[str]
    """Final statuses, `blocked` and `in_doubt`."""
    workflows: list[str]
    """If it is empty, the hook is for every workflow."""
    children: bool
    queue: str
    served: bool
    """Whether a live worker has its code. Its runs wait until one does."""


def listed(runtime: Runtime) -> list[HookView]:
    now, own = runtime.clock.now(), runtime.registry.hooks() if not runtime.mode.has_fleet else []
    served = {name for one in runtime.store.fleet.presences() if one.alive_until > now for name in one.tasks}
    return [
        HookView(
            name=hook.name,
            on=list(hook.on),
            workflows=list(hook.workflows),
            children=hook.children,
            queue=hook.task.queue,
            served=hook.name in served or hook in own,
        )
        for hook in (*runtime.store.hooks.recorded(), *own)
    ]


def delete(runtime: Runtime, name: str) -> None:
    hooks = {hook.name: hook for hook in listed(runtime)}
    if check_name(name, "name") in hooks and hooks[name].served:
        raise Conflict(f"A live worker has the hook {name!r}. Remove it from the code, and restart that worker.")
    if not runtime.store.hooks.remove(name):
        raise NotFound(f"There is no hook {name!r}.{nearest(name, hooks)}")
    runtime.store.audit.add(actors.entry(runtime.clock.now(), "hook.delete", name))
    runtime.transactor.hooks.forget()
