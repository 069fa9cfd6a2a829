"""Starts a hook's run in the very batch that closes or blocks a run, so that either both commit or neither does."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from orchestrator.coordinator import advance, runs
from orchestrator.coordinator.batch import Batch
from orchestrator.model.bounds import MAX_NAME
from orchestrator.model.commands import TellSetAside
from orchestrator.model.failure import Failure
from orchestrator.model.hooks import HOOK_TAG, Change, Happening, HookSpec
from orchestrator.model.spec import ROOT, Edge, Plan, StartSpec
from orchestrator.model.state import Run
from orchestrator.model.values import Plain, Value

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def start_due(batch: Batch, closed: Sequence[Run]) -> None:
    """`closed` has the runs that the last command closed. The batch has noted what else happened."""
    others, batch.happenings = batch.happenings, []
    if hooks := batch.hooks(batch):
        for happening in (*(Happening(run, Change.CLOSED, run.info.failure) for run in closed), *others):
            for hook in hooks:
                if _is_for(hook, happening):
                    _start(batch, hook, happening)
        advance.drain(batch)


def tell_set_aside(batch: Batch, command: TellSetAside) -> None:
    batch.happenings.append(Happening(command.run, Change.BLOCKED, Failure("SetAside", command.run.blocked or "")))


def _is_for(hook: HookSpec, happening: Happening) -> bool:
    """A hook's own run starts no hook, and nothing that a hook has caused starts that hook again."""
    run, causes = happening.run, happening.run.info.hooks
    return (
        (run.status if happening.change is Change.CLOSED else happening.change) in hook.on
        and (not hook.workflows or run.workflow in hook.workflows)
        and (hook.children or run.parent_workflow_id is None)
        and not (causes and (hook.name in causes or causes[-1] == run.workflow))
    )


def _start(batch: Batch, hook: HookSpec, happening: Happening) -> None:
    source, run_id = happening.run, batch.new_id()
    run = runs.reserve(batch, f"{hook.name[: MAX_NAME - len(run_id) - 1]}-{run_id}", run_id, None)
    run.key, info = run_id, run.info
    info.tags, info.hooks = {HOOK_TAG: source.workflow_id}, (*source.info.hooks, hook.name)
    info.trace, info.context, info.key_ids = source.info.trace, source.info.context, source.info.key_ids
    args = batch.payloads.compose({hook.parameter: _event(batch, happening)})
    root = runs.open_run(batch, run, StartSpec("start", hook.name, queue=hook.task.queue, args=args))
    name = f"({hook.name})" if hook.name == root.spec.name else hook.name
    task = replace(hook.task, name=name, args=args, edges=[], sources=(ROOT,), indegree=1)
    runs.lay_out(batch, run, root, Plan([Edge(ROOT + 1)], [task], result=ROOT + 1))


def _event(batch: Batch, happening: Happening) -> Value:
    """Return the fields of the `RunEvent` that the hook gets."""
    run, failure, in_doubt = happening.run, happening.failure, happening.run.info.in_doubt
    return {
        "type": Plain(happening.change.value),
        "at": Plain((_EPOCH + timedelta(microseconds=batch.now)).isoformat()),
        "workflow": Plain(run.workflow),
        "workflow_id": Plain(run.workflow_id),
        "run_id": Plain(run.id),
        "status": Plain(run.status.value),
        "parent_workflow_id": Plain(run.parent_workflow_id),
        "failure": Plain(failure and replace(failure, traceback=None)),
        "in_doubt": [Plain(name) for name in (in_doubt.names if in_doubt else ())],
        "tags": {name: Plain(value) for name, value in run.info.tags.items()},
    }
