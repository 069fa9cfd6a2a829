"""Numbers and names nodes, and draws the edges between them."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from orchestrator.authoring.pending import Port, mistake
from orchestrator.authoring.steps import Each, Step
from orchestrator.model import documents
from orchestrator.model.bounds import check_size
from orchestrator.model.errors import DefinitionError
from orchestrator.model.spec import OWNER, ROOT, Edge, Kind, Plan, Role, Spec


class Layout:
    def __init__(self, first: int = ROOT + 1) -> None:
        self.first = first
        self.specs: list[Spec] = []
        self.root_edges: list[Edge] = []
        self.declared: dict[Any, None] = {}  # the tasks and workflows that were placed, in order
        self.turn = 0
        self.recorded = False  # the steps are in a script's history already, so it is too late to refuse them
        self._names: dict[str, int] = {"start": 1, "deadline": 1}

    def restart(self, first: int, turn: int) -> None:
        """Begin a script's next yield. Names stay unique across yields."""
        self.first, self.turn, self.specs = first, turn, []

    def place(self, spec: Spec, ports: Iterable[Port], sources: Iterable[int] | None = None) -> int:
        """Add a node with an edge from each port, and return its number."""
        seq = self.first + len(self.specs)
        check_size(seq)
        distinct = dict.fromkeys(ports)
        for port in distinct:
            edges = self.root_edges if port.node == ROOT else self.specs[port.node - self.first].edges
            edges.append(Edge(seq, port.on, port.when))
        origins = tuple({port.node: None for port in distinct} if sources is None else sources)
        self.specs.append(
            replace(spec, name=self._name(spec), edges=[], sources=origins, indegree=len(distinct), turn=self.turn)
        )
        return seq

    def place_step(self, step: Step[Any], ports: Iterable[Port], sources: Iterable[int] | None = None) -> int:
        step.use()
        for use in () if self.recorded else step.uses:
            if misfit := use.misfit():
                raise DefinitionError(misfit) if self.turn else mistake(misfit)  # A script adds its own line.
        for declared in step.declared:
            self.declared[declared] = None
        needed = [*ports, *(port for port in step.ports if port.node >= ROOT)] if step.ports else ports
        seq = self.place(step.spec, needed, sources)
        if isinstance(step, Each) and step.spec.item is None:
            self.place_items(seq, [item.spec for item in step.items])
        return seq

    def place_items(self, owner: int, items: list[Spec]) -> None:
        """A map's known items come right after it."""
        check_size(owner + len(items))
        name = self.specs[owner - self.first].name
        self.specs += (
            replace(item, name=f"{name}[{i}]", edges=[], role=Role.ITEM, owner=owner, turn=self.turn)
            for i, item in enumerate(items)
        )

    def _name(self, spec: Spec) -> str:
        if spec.name:
            if spec.name in self._names and not self.turn:
                raise mistake(f"Two nodes are named {spec.name!r}. Give each its own name.")
            base = spec.name
        elif spec.kind is Kind.MAP:
            base = f"each:{spec.action}" if spec.action else "each"
        else:
            base = spec.action or ("sleep" if spec.kind is Kind.TIMER else spec.kind.value)
        name = base
        while name in self._names:
            self._names[base] += 1
            name = f"{base}-{self._names[base]}"
        self._names[name] = 1
        return name

    def plan(self, result: int | None = None, outputs: tuple[int, ...] = ()) -> Plan:
        return Plan(self.root_edges, self.specs, result, outputs)


def bind_companions(spec: Spec) -> Spec:
    """Give the undo and the hook that a task declares the arguments that they share with this call."""
    if spec.undo is None and spec.hook is None:
        return spec
    return replace(spec, undo=spec.undo and _bound(spec.undo, spec), hook=spec.hook and _bound(spec.hook, spec))


def _bound(companion: Spec, call: Spec) -> Spec:
    given = documents.members(call.args)
    own = {ref.at[0] for ref in companion.refs if ref.node == OWNER}
    names = [name for name in documents.members(companion.args) if name in own or name in given]
    args = documents.record((name, "null" if name in own else given[name].decode()) for name in names)
    shared = tuple(ref for ref in call.refs if ref.at[0] in names and ref.at[0] not in own)
    return replace(companion, args=args, refs=companion.refs + shared)
