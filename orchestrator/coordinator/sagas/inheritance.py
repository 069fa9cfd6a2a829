"""Steps that a retry must not repeat blindly: those that stand keep their result, and those in doubt their key."""

from orchestrator.coordinator.batch import Batch
from orchestrator.coordinator.sagas import effects
from orchestrator.model.spec import ChildSpec, Role, Spec, changed
from orchestrator.model.state import Evidence, Node, Run


def inherit(batch: Batch, heir: Node, old: Run, step: Node) -> None:
    """Give a pending node what is known about the same step of an earlier run, which was not undone."""
    info = heir.info
    info.key, info.child_run = old.key_of(step), step.info.child_run
    if effects.took_effect(step):
        info.preset = effects.result_of(batch, old, step)
        info.evidence = Evidence(info.preset, 0)
        heir.spec = changed(heir.spec, undo=effects.portable(batch, old, step))
    else:
        info.in_doubt = True


def earlier(batch: Batch, run: Run, name: str) -> tuple[Run, Node]:
    run_id, seq = run.info.inherited[name]
    old = batch.find_run(run_id)
    assert old  # Retention keeps the runs of one lineage together.
    return old, batch.node(old, seq)


def take_up(batch: Batch, run: Run, node: Node) -> None:
    """A script or a map has made a node with the name of an inherited one. It may be that same step again."""
    old, step = earlier(batch, run, node.spec.name)
    was, now = step.spec, node.spec
    # An item is named by its position, and the list may have changed, so its arguments must match too.
    if _work(was) == _work(now) and (now.role is not Role.ITEM or was.args == now.args):
        del run.info.inherited[now.name]
        inherit(batch, node, old, step)


def _work(spec: Spec) -> tuple[object, ...]:
    """Return what two steps must share for one to take the other's result. A detached child gives only its id."""
    return spec.kind, spec.action, isinstance(spec, ChildSpec) and spec.detached
