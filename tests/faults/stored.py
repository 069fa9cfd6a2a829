"""Everything that a database holds about its runs, read at one moment."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from sqlalchemy import select

from orchestrator.model.events import Event, EventType
from orchestrator.model.spec import DEADLINE, DEBOUNCER, FOLLOW_UP, Edge, Kind
from orchestrator.model.state import Node, Run, StoredSignal
from orchestrator.store import rows, tables
from orchestrator.store.sql import Prepared

_RUNS = Prepared(select(*rows.RUN_COLUMNS))
_DOUBT = Prepared(select(tables.runs.c.id, tables.runs.c.in_doubt))
_NODES = Prepared(select(tables.nodes.c.run_id, rows.NODE).order_by(tables.nodes.c.run_id, tables.nodes.c.seq))
_HISTORY = Prepared(select(tables.history).order_by(tables.history.c.run_id, tables.history.c.last))
_SIGNALS = Prepared(select(tables.signals).order_by(tables.signals.c.seq))
_decode_node = msgspec.json.Decoder(Node).decode
_decode_events = msgspec.json.Decoder(list[Event]).decode


class Happened(NamedTuple):
    id: int
    at: int
    type: EventType
    event: Event


@dataclass
class StoredRun:
    row: Run
    nodes: dict[int, Node] = field(default_factory=dict)
    deadline: Node | None = None
    stragglers: list[Node] = field(default_factory=list)
    follow_ups: list[Node] = field(default_factory=list)
    in_doubt: int | None = None  # The column that queries and retention read.
    history: list[Happened] = field(default_factory=list)
    signals: list[StoredSignal] = field(default_factory=list)
    children: list[Run] = field(default_factory=list)
    of_node: dict[int | None, list[Happened]] = field(default_factory=lambda: defaultdict(list))
    incoming: dict[int, list[tuple[Node, Edge]]] = field(default_factory=lambda: defaultdict(list))

    def node(self, name: str) -> Node:
        [found] = [node for node in self.nodes.values() if node.spec.name == name]
        return found

    def events(self, type: EventType, node: Node | None = None) -> list[Happened]:
        return [one for one in (self.history if node is None else self.of_node[node.seq]) if one.type is type]


def read(connection, opened=lambda value: value) -> dict[str, StoredRun]:
    """By run id. `opened` decrypts a run, a node, a signal or a list of events."""
    runs = {row[0]: StoredRun(opened(rows.to_run(row))) for row in _RUNS(connection)}
    for run in runs.values():
        if run.row.parent_run_id in runs:
            runs[run.row.parent_run_id].children.append(run.row)
    for run_id, count in _DOUBT(connection):
        runs[run_id].in_doubt = count
    for run_id, document in _NODES(connection):
        run, node = runs[run_id], opened(_decode_node(document))
        if node.seq == DEADLINE:
            run.deadline = node
            continue
        if node.seq in (FOLLOW_UP, DEBOUNCER):
            run.follow_ups.append(node)
            continue
        if node.spec.kind is Kind.STRAGGLER:
            run.stragglers.append(node)
            continue
        run.nodes[node.seq] = node
        for edge in node.spec.edges:
            run.incoming[edge.target].append((node, edge))
    for run_id, last, at, document in _HISTORY(connection):
        run, events = runs[run_id], opened(_decode_events(document))
        for id, event in enumerate(events, last - len(events) + 1):
            run.history.append(Happened(id, at, event.type, event))
            run.of_node[event.node].append(run.history[-1])
    heirs = {run.row.info.first_run_id: run.row for run in runs.values() if run.row.info.backlog}
    for row in _SIGNALS(connection):
        signal = opened(rows.to_signal(row))
        if signal.seq < 0:  # It is in a backlog, so it counts among the signals of the chain's latest run.
            heir = heirs[signal.run_id]
            signal.run_id, signal.seq = heir.id, signal.seq - heir.info.backlog.spans[signal.name].first
        runs[signal.run_id].signals.append(signal)
    for heir in heirs.values():
        runs[heir.id].signals.sort(key=lambda signal: signal.seq)
    return runs
