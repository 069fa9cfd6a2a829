"""The part of a run's graph that the address points at."""

from dataclasses import dataclass

from flask import request

from orchestrator.drawing.boxes import Box, Diagram, count_states
from orchestrator.model.state import Node, State
from orchestrator_web.console.pages import here

PAGE_SIZE = 15
_CLEARED = dict.fromkeys(("node", "group", "undo", "state", "from"))


@dataclass(frozen=True)
class Members:
    """A page of the nodes that one box of the graph stands for."""

    counts: dict[State, int]
    shown: list[Node]
    first: int
    total: int
    size: int = PAGE_SIZE


@dataclass(frozen=True)
class Selection:
    box: Box | None
    """None for a node that is not drawn."""
    undo: bool
    node: Node | None
    """None for a group, and for an undo that has no node yet."""
    members: Members | None


def address(box: Box, undo: bool) -> str:
    """One node is addressed by its name, and anything else by its box."""
    nodes = box.undos if undo else box.nodes
    if len(nodes) == 1:
        return here(**_CLEARED | {"node": nodes[0].spec.name})
    return here(**_CLEARED | {"group": box.key, "undo": 1 if undo else None})


def selected(diagram: Diagram, nodes: list[Node]) -> Selection | None:
    """A name that this run does not have selects nothing: a reset may have taken the node away."""
    name = request.args.get("node")
    if node := next((node for node in nodes if node.spec.name == name), None):
        box = diagram.box_of(node.seq)
        items = [item for item in box.items if item.spec.owner == node.seq] if box else []
        return Selection(box, bool(box and any(undo is node for undo in box.undos)), node, _page(items))
    key = request.args.get("group", type=int)
    if key is not None and (box := diagram.box_of(key)):
        undo = "undo" in request.args and box.undo is not None
        return Selection(box, undo, None, _page(box.undos if undo else box.members))
    return None


def _page(nodes: list[Node]) -> Members | None:
    """The page of the nodes that the address asks for. Nodes in trouble come first."""
    if not nodes:
        return None
    counts = count_states(nodes)
    order = {state: index for index, state in enumerate(counts)}
    wanted = request.args.get("state")
    chosen = sorted((node for node in nodes if wanted in (None, node.state)), key=lambda node: order[node.state])
    first = max(request.args.get("from", 0, int), 0)
    return Members(counts, chosen[first : first + PAGE_SIZE], first, len(chosen))
