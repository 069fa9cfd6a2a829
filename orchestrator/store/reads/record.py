"""The reads that show one run. None of them grows with the run, unless it says so."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Integer,
    Select,
    case,
    cast,
    false,
    func,
    null,
    or_,
    select,
)

from orchestrator.model.documents import dump
from orchestrator.model.events import Event, EventType
from orchestrator.model.spec import ROOT, Role, Spec
from orchestrator.model.state import FINAL, Node, NodeInfo, Run, State, Status, StoredSignal
from orchestrator.store import tables
from orchestrator.store.json_text import Member, Size, has_member
from orchestrator.store.rows import to_run, to_signal
from orchestrator.store.sql import constant, given

PAYLOAD_BUDGET = 8 * 1024 * 1024
"""Once a statement has read this much of outputs or payloads, it leaves out all but the small ones."""
SMALL_PAYLOAD = 1024
OMITTED = ""
"""Stands for a payload that was left out. No JSON text is empty."""

_decode_spec = msgspec.json.Decoder(Spec).decode
_decode_info = msgspec.json.Decoder(NodeInfo).decode
_decode_events = msgspec.json.Decoder(list[Event]).decode
_LAST = 2**31 - 1


class Entry(NamedTuple):
    id: int
    at: int
    event: Event


class Fold(NamedTuple):
    """How many of a map's items, or of the nodes that they own, are in a state."""

    map: int
    role: Role
    state: State
    nodes: int


class Record:
    def __init__(self, connection: Connection, run: Run) -> None:
        self.connection, self.run = connection, run

    def _select(self, *conditions: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
        return select(tables.nodes).where(tables.nodes.c.run_id == self.run.id, *conditions)

    def _read(self, wanted: Select[*tuple[Any, ...]], outputs: bool | None = None) -> list[Node]:
        """By default, outputs are read within the budget."""
        c = wanted.subquery().c
        output = _budgeted(c.output, c.seq) if outputs is None else c.output if outputs else null()
        rows = self.connection.execute(
            select(c.seq, c.spec, c.info, c.state, output, c.waitlist, c.due, c.slot).order_by(c.seq)
        )
        return [
            Node(seq, _decode_spec(spec), _decode_info(info), State(state), *rest)
            for seq, spec, info, state, *rest in rows
        ]

    def nodes_after(self, seq: int, most: int, folded: bool = False) -> list[Node]:
        wanted = self._select(tables.nodes.c.seq > seq)
        if folded:
            wanted = wanted.where(self._map_of_node().is_(None))
        return self._read(wanted.order_by(tables.nodes.c.seq).limit(most))

    def nodes_at(self, seqs: Collection[int], outputs: bool | None = None) -> list[Node]:
        listed = select(given("seqs", [tables.nodes.c.seq])).params(seqs=dump([(seq,) for seq in seqs]))
        return self._read(self._select(tables.nodes.c.seq.in_(listed)), outputs) if seqs else []

    def outline(self) -> list[Node]:
        """Every node but the hidden ones, without its output."""
        return self._read(self._select(tables.nodes.c.seq >= ROOT), outputs=False)

    def undos_of(self, steps: Collection[int]) -> list[Node]:
        """The undo nodes of these steps, without their outputs. Scans the run."""
        c = tables.nodes.c
        listed = select(given("seqs", [c.seq])).params(seqs=dump([(seq,) for seq in steps]))
        wanted = self._select(has_member(c.spec, "role", Role.UNDO), cast(Member(c.spec, "owner"), Integer).in_(listed))
        return self._read(wanted, outputs=False) if steps else []

    def notable_nodes(self, after: int, most: int) -> list[Node]:
        """Scans for those under way, and then for those that failed or are in doubt, and for undos."""
        c = tables.nodes.c
        under_way: ColumnElement[bool] = c.state.not_in([constant(state) for state in (State.PENDING, *sorted(FINAL))])
        amiss = (c.state == constant(State.FAILED)) | has_member(c.info, "in_doubt", True)
        undo = has_member(c.spec, "role", Role.UNDO) if self.run.info.compensating else false()
        rank = case((c.state == constant(State.BLOCKED), 0), (under_way, 1), (amiss, 2), else_=3)
        return self._read(self._select(c.seq > after, or_(under_way, amiss, undo)).order_by(rank, c.seq).limit(most))

    def named(self, name: str) -> Node | None:
        """Scans the run."""
        wanted = self._select(tables.nodes.c.seq >= ROOT, has_member(tables.nodes.c.spec, "name", name))
        return next((node for node in self._read(wanted, outputs=True) if node.spec.name == name), None)

    def _map_of_node(self) -> ColumnElement[int]:
        """The map that an item, or a node that an item owns, belongs to."""

        def owner(table: FromClause) -> ColumnElement[int]:
            return cast(Member(table.c.spec, "owner"), Integer)

        node, item = tables.nodes, tables.nodes.alias("item")
        of_owner = select(owner(item)).where(
            item.c.run_id == node.c.run_id, item.c.seq == owner(node), has_member(item.c.spec, "role", Role.ITEM)
        )
        return case(
            (has_member(node.c.spec, "role", Role.ITEM), owner(node)),
            (has_member(node.c.spec, "role"), of_owner.scalar_subquery()),
        )

    def folds(self) -> list[Fold]:
        """Scans the run."""
        c = tables.nodes.c
        role = case(*((has_member(c.spec, "role", role), constant(role)) for role in (Role.ITEM, Role.UNDO)))
        owned = select(self._map_of_node().label("map"), role.label("role"), c.state)
        rows = owned.where(c.run_id == self.run.id).subquery()
        counted = self.connection.execute(select(rows.c.map, rows.c.role, rows.c.state, func.count()).group_by(*rows.c))
        return [Fold(map, Role(role), State(state), count) for map, role, state, count in counted if map and role]

    def signals(self, most: int) -> list[StoredSignal]:
        table = tables.signals
        # Rows with a negative number are the backlog of a chain of runs, and belong to the latest.
        mine = (table.c.run_id == self.run.id) & (table.c.seq >= 0)
        if self.run.info.backlog:
            mine |= (table.c.run_id == self.run.info.first_run_id) & (table.c.seq < 0)
        first = select(table).where(mine).order_by(table.c.event).limit(most).subquery()
        columns = (_budgeted(c, first.c.event) if c.name == "payload" else c for c in first.c)
        return [to_signal(row) for row in self.connection.execute(select(*columns).order_by(first.c.event))]

    def open_children(self, most: int) -> list[Run]:
        c = tables.runs.c
        # The concatenation keeps the planner on the parent's index: nearly every open run would match the status.
        is_open = c.status + constant("") == constant(Status.RUNNING)
        wanted = select(tables.runs).where(c.parent_run_id == self.run.id, is_open)
        return [to_run(row) for row in self.connection.execute(wanted.order_by(c.started_at, c.id).limit(most))]

    def events(self, first: int, last: int) -> list[Entry]:
        c = tables.history.c
        # A row is keyed by its last event, so the range ends with the first row at or past `last`.
        end = select(func.min(c.last)).where(c.run_id == self.run.id, c.last >= last).correlate(None)
        rows = self._entries(c.last >= first, c.last <= func.coalesce(end.scalar_subquery(), _LAST))
        return [entry for entry in rows if first <= entry.id <= last]

    def attempts(self, node: Node) -> list[Entry]:
        """The events of a node's attempts. Scans the history of its lifetime."""
        c = tables.history.c
        kinds = (EventType.STARTED, EventType.ATTEMPT_FAILED)
        about = or_(*(c.events.contains(f'["{kind}",{node.seq},') for kind in kinds))
        entries = self._entries(c.last >= (node.info.event or 0), about)
        return [entry for entry in entries if entry.event.node == node.seq and entry.event.type in kinds]

    def _entries(self, *conditions: ColumnElement[bool]) -> Iterator[Entry]:
        c = tables.history.c
        wanted = select(c.last, c.at, c.events).where(c.run_id == self.run.id, *conditions).order_by(c.last)
        for last, at, document in self.connection.execute(wanted):
            events = _decode_events(document)
            yield from (Entry(id, at, event) for id, event in enumerate(events, last - len(events) + 1))


def _budgeted(payload: ColumnElement[Any], order: ColumnElement[Any]) -> ColumnElement[Any]:
    size = Size(payload)
    too_much = (size > SMALL_PAYLOAD) & (func.sum(size).over(order_by=order) > PAYLOAD_BUDGET)
    return case((too_much, constant(OMITTED)), else_=payload)
