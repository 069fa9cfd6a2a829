"""Maps: one node per item, released a few at a time."""

from collections.abc import Sequence

from orchestrator.coordinator import nodes, runs
from orchestrator.coordinator.batch import Batch
from orchestrator.model.bounds import check_size
from orchestrator.model.failure import Failure
from orchestrator.model.spec import ITEM, Edge, JoinSpec, Kind, MapSpec, On, Role, Spec, changed
from orchestrator.model.state import FINAL, Node, Run, State


def _spec(node: Node) -> MapSpec:
    assert isinstance(node.spec, MapSpec)
    return node.spec


def collects(node: Node) -> bool:
    """Return whether this map goes on when one of its items fails."""
    return _spec(node).collect


def open_map(batch: Batch, run: Run, node: Node) -> None:
    spec, info = _spec(node), node.info
    if spec.item is None:
        info.first, info.count = node.seq + 1, spec.items
    elif info.first is None:
        items = batch.payloads.items(spec.args, batch.inputs(run, node))
        check_size(run.info.size + len(items))
        specs = [
            nodes.owned(_for_item(batch, spec.item, item), node, Role.ITEM, f"{spec.name}[{i}]")
            for i, item in enumerate(items)
        ]
        info.first, info.count = run.info.size, len(items)
        nodes.add(batch, run, specs)
    nodes.wait(batch, run, node, None)
    _release(batch, run, node)


def _for_item(batch: Batch, template: Spec, item: str) -> Spec:
    args = batch.payloads.fill(template.args, [(ref, item) for ref in template.refs if ref.node == ITEM])
    return changed(
        template,
        args=args,
        refs=tuple(ref for ref in template.refs if ref.node != ITEM),
        undo=template.undo and _for_item(batch, template.undo, item),
        hook=template.hook and _for_item(batch, template.hook, item),
    )


def _release(batch: Batch, run: Run, node: Node) -> None:
    info = node.info
    first, width = info.first or 0, _spec(node).width or info.count
    while info.cursor < info.count and info.active < width and not info.failure:
        item = batch.node(run, first + info.cursor)
        info.cursor += 1
        if item.state not in FINAL:  # A reset or an operator may have settled the item before the map came to it.
            info.active += 1
            batch.reached.append((run, item))
    batch.change(run, node)
    if info.active:
        return
    if info.failure:
        nodes.fail(batch, run, node, info.failure)
    else:
        gather(batch, run, node, range(first, first + info.count))


def gather(batch: Batch, run: Run, node: Node, parts: Sequence[int]) -> None:
    """Settle a map or a join. It fails if a part has no result where its readers cannot take None."""
    required = node.spec.required if isinstance(node.spec, (MapSpec, JoinSpec)) else ()
    needed = parts if ITEM in required else [parts[index] for index in required if index < len(parts)]
    for part in batch.lookup(run)(needed) if needed else ():
        if part.state is State.SUCCEEDED and not part.info.timed_out:
            continue
        if part.state is not State.FAILED or Edge(node.seq, On.FAILED) not in part.spec.edges:
            how = "timed out" if part.info.timed_out else f"ended {part.state}"
            remedy = ', or use errors="collect"' * (node.spec.kind is Kind.MAP)
            message = (
                f"{part.spec.name!r} {how}, and the type that the result of {node.spec.name!r} is read as cannot hold "
                f"None in its place. Add `| None` to that type{remedy}."
            )
            nodes.fail(batch, run, node, Failure("NoResult", message))
            return
    nodes.settle(batch, run, node, State.SUCCEEDED)


def item_settled(batch: Batch, run: Run, node: Node, item: Node) -> None:
    info = node.info
    if node.state is not State.WAITING or item.seq >= (info.first or 0) + info.cursor:
        return
    info.active -= 1
    if item.state is State.FAILED and not collects(node) and not info.failure:
        info.failure = item.info.failure
        abandon_items(batch, run, node)
    _release(batch, run, node)


def items_of(batch: Batch, run: Run, node: Node) -> list[Node]:
    spec = _spec(node)
    first, count = (node.seq + 1, spec.items) if spec.item is None else (node.info.first, node.info.count)
    return batch.lookup(run)(range(first or 0, (first or 0) + count))


def abandon_items(batch: Batch, run: Run, node: Node) -> None:
    rest = [item for item in items_of(batch, run, node) if item.state not in FINAL]
    for item in rest:
        runs.withdraw(batch, run, item)
    if waiting := {item.seq for item in rest if item.info.child}:
        runs.cancel_children(batch, run, waiting)
