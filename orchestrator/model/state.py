"""Runs, nodes and signals as they are stored. Only the coordinator changes them."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec import Struct

from orchestrator.model.failure import Failure, Unresolved
from orchestrator.model.spec import OnClose, Spec

Tag = str | int | float | bool


class Status(StrEnum):
    RUNNING = "RUNNING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELED = "CANCELED"
    TERMINATED = "TERMINATED"
    CONTINUED_AS_NEW = "CONTINUED_AS_NEW"
    TIMED_OUT = "TIMED_OUT"
    RESERVED = "RESERVED"  # Not a run yet, and never shown: it holds signals kept for the next start.


class State(StrEnum):
    PENDING = "pending"  # for its edges
    HELD = "held"  # By a pause or, if it is in a waitlist, by a caller's transaction.
    THROTTLED = "throttled"  # by a concurrency or rate limit
    READY = "ready"  # on a queue
    RUNNING = "running"
    BACKOFF = "backoff"
    WAITING = "waiting"  # for a time, a signal, a child, a map's items or a script's step
    BLOCKED = "blocked"  # until an operator or a deploy mends it
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELED = "canceled"


FINAL = frozenset({State.SUCCEEDED, State.FAILED, State.SKIPPED, State.CANCELED})

# A node that something must come back to is in a waitlist, ordered by its `due` time.
TIMER_WAITLIST = "timer"  # due: when to wake it
LEASE_WAITLIST = "lease"  # due: when its claim lapses
UNSENT_WAITLIST = "unsent"  # It was committed where no message could be sent, or nothing more could be done.
QUEUE_WAITLIST = "queue/"  # + Celery queue; due: when its message was sent
SLOT_WAITLIST = "slot/"  # + slot key; due: its place in line
RETRY_SUFFIX = ".retry"

FORMAT = 2

SMALL_RUN = 32
"""A run's open nodes below this number are read with it."""


class FailedAttempt(Struct, frozen=True, array_like=True):
    attempt: int
    at: int
    failure: Failure


class Evidence(Struct, frozen=True, array_like=True):
    """Proof that a step took effect, although its node has not succeeded."""

    result: str
    event: int  # The event that recorded the late success, or 0 if the step took effect in a run that was retried.


class Resolution(StrEnum):
    """What became of a step's effect, or of the doubt over it."""

    UNDONE = "undone"
    DISMISSED = "dismissed"
    MOVED = "moved"  # The run that retried this one answers for it now.


class Booking(Struct, frozen=True, array_like=True):
    """A node's place in the line of a rate limit."""

    key: str
    since: int  # When it joined the line. No two in a line are equal.


class Waiter(NamedTuple):
    """A node in a line. Waiters sort in the order that they are served."""

    rank: int
    since: int
    run_id: str
    seq: int


class NodeInfo(Struct, omit_defaults=True, gc=False):
    """The part of a node that changes and that no index needs."""

    resolved: int = 0  # incoming edges so far
    taken: int | None = None  # source of the first taken edge
    event: int | None = None  # id of the event that scheduled it
    closed_event: int | None = None
    scheduled_at: int | None = None
    started_at: int | None = None  # of the latest attempt
    closed_at: int | None = None

    attempt: int = 0
    token: int = 0  # grows with every claim; only its holder may finish or renew
    failures: int = 0
    losses: int = 0
    suspicion: int = 0  # This counts the workers that it has lost since an attempt last ended by itself.
    strikes: int = 0  # This counts those of them that died while it was on probation.
    on_probation: bool = False
    rechecks: int = 0  # How often it has been tried on code that does not fit.
    rechecking: bool = False  # It is claimed to see whether the code fits now, which the history does not show yet.
    worker: str | None = None
    process: int = 0  # This is the id of the pool's child that has the claim, if the worker has children.
    progress: str | None = None
    errors: tuple[FailedAttempt, ...] = ()  # the latest ones; the history has them all
    failure: Failure | None = None
    key: str | None = None  # idempotency key, if it is not the default for this run and node
    booked: bool = False  # it has waited for its place under a rate limit
    booking: Booking | None = None

    timed_out: bool = False
    lapsed: int | None = None  # A wait that timed out with no branch for that, and whose skip has reached this node.
    outrun: bool = False  # It failed after every race that it feeds had been won.
    in_doubt: bool = False
    evidence: Evidence | None = None
    resolution: Resolution | None = None
    partial: bool = False  # Its child closed with steps that stand or are in doubt.
    half_undone: bool = False  # An undo was cut short, or ran before the late success was known.
    reverses: int | None = None  # In an undo run: the step of the other run that this node undoes.
    halted: bool = False  # ended by the run's stop, not by an outcome of its own
    carried: bool = False  # its outcome came from a reset, and its edges are yet to resolve
    child: str | None = None  # workflow id
    child_run: str | None = None  # The child's last run, if its own undos are this step's undo.
    revive: str | None = None  # why its child, which a reset moved here closed, is to be reset in turn
    preset: str | None = None  # an operator's result for when its turn comes; empty to skip it

    fixed: dict[str, str] = {}  # Its result or arguments, with the defaults that a task first made up for them.

    first: int | None = None  # a map's items are the nodes first .. first + count - 1
    count: int = 0
    cursor: int = 0
    active: int = 0


class Node(Struct, array_like=True, gc=False):
    seq: int
    spec: Spec
    info: NodeInfo
    state: State = State.PENDING
    output: str | None = None
    waitlist: str | None = None
    due: int | None = None
    slot: str | None = None  # the concurrency slot that it holds


class ParentLink(Struct, frozen=True, array_like=True):
    node: int
    waits: bool
    on_close: OnClose


class LastTask(Struct, array_like=True, gc=False):
    seq: int
    action: str
    state: State


class ScriptInfo(Struct, omit_defaults=True):
    decisions: int = 0
    yield_number: int = msgspec.field(default=0, name="turn")  # How many yields the script has made.
    awaited: int | None = None  # the node whose outcome ends the current yield
    handles: tuple[str, ...] = ()  # signals that have a handler
    flags: dict[str, int] = {}
    next_args: str | None = None  # continue-as-new


class Span(NamedTuple):
    """A run's first `size` signals of one name began in the backlog, where their numbers start at `first`."""

    first: int
    size: int


class Backlog(Struct, frozen=True, array_like=True):
    """The signals that earlier runs left unconsumed when they continued as new."""

    spans: dict[str, Span]
    order: int  # The `event` of the next signal to join it.


class FollowUp(Struct, omit_defaults=True):
    """What a change of this run has yet to do outside it. See coordinator/follow_ups.py."""

    lines: list[str] = []  # The keys of limits that may have room for those who wait.
    cancels: list[int] = []  # The nodes whose children are to be canceled.
    children: bool = False  # The run has closed, which its children have yet to feel.
    parent: str | None = None  # The run that has yet to get this one's outcome.
    debounce_key: str | None = None  # The key whose row is to name this run.


class RunInfo(Struct, omit_defaults=True):
    """The part of a run that no index needs."""

    size: int = 0  # the next node's number; a reset can leave gaps below it
    open: int = 0
    planned: bool = False
    result: int | None = None
    outputs: tuple[int, ...] = ()
    last_task: LastTask | None = None
    stage: str | None = None
    published: dict[str, str] = {}
    script: ScriptInfo | None = None

    format: int = 1  # The stored format in which the run began. A reset keeps it.
    unchecked: list[int] = []  # The nodes of a graph whose results a client may have given without the code.
    unchecked_signals: list[str] = []  # The names of the signals that such a client has sent.
    readers: list[int] = []  # The nodes that wait for a worker to fix such results.

    gates: dict[str, list[int]] = {}
    inbox: dict[str, list[int]] = {}
    backlog: Backlog | None = None

    priority: int = 0  # for the nodes that have none of their own
    paused: bool = False
    ending: Status | None = None  # set once no more forward work may start
    failure: Failure | None = None
    undoable: bool = False
    compensating: bool = False
    timed: bool = False  # it has a deadline node
    limited: bool = False  # its start node may hold a slot
    carried: bool = False
    inherited: dict[str, tuple[str, int]] = {}  # By name, the nodes of a retried run that this one has yet to make.
    stragglers: dict[str, int] = {}  # The number of each one's node, by its step's number and claim token.
    straggled: int = 0  # How many stragglers the run has had.

    follow_up: FollowUp | None = None

    doubtful: bool = False  # Some step may be left unresolved, even if the run completes.
    in_doubt: Unresolved | None = None  # Set at the close, and cleared as operators undo or dismiss the steps.
    standing: Unresolved | None = None
    undoes: str | None = None  # In an undo run: the closed run whose steps it reverses.

    parent: ParentLink | None = None
    children: int = 0
    tags: dict[str, Tag] = {}
    trace: str | None = None  # A W3C traceparent.
    context: str | None = None  # A payload from the start, which every attempt and every descendant gets.
    first_run_id: str | None = None  # if not this one
    continued_from: str | None = None
    reset_from: str | None = None
    next_run_id: str | None = None  # the run that took over while this one was open
    home: str = ""  # Where its workflow is defined. See model/homes.py.


class StoredSignal(Struct):
    run_id: str
    name: str
    seq: int  # counts the run's signals of this name
    workflow_id: str
    payload: str
    key: str | None
    at: int
    event: int = 0
    consumer: int | None = None  # the gate, or the start node for a script's handler
    yield_number: int | None = msgspec.field(default=None, name="turn")
    reply: str | None = None  # an update's answer: {"value": ...} or {"refusal": "..."}
    dropped_by: str | None = None  # The run whose reset did not deliver it again. Its key may be used once more.


class SetAside(Struct, frozen=True, array_like=True):
    """The reaper could not handle a node, and has postponed it."""

    reason: str
    due: int | None  # The node's time before that, unless it was left as it was.


@dataclass(slots=True, eq=False)
class Run:
    id: str
    workflow_id: str
    generation: int  # counts the runs of a workflow id; unique, so that two starts cannot both win
    workflow: str
    queue: str
    status: Status
    started_at: int
    info: RunInfo
    root_workflow_id: str
    parent_workflow_id: str | None = None
    parent_run_id: str | None = None
    key: str | None = None  # idempotency key of the start
    closed_at: int | None = None
    result: str | None = None
    blocked: str | None = None
    events: int = 0
    version: int = 0  # 0 until it is stored
    set_aside: dict[int, SetAside] = field(default_factory=dict)  # By node.
    archived: bool = False

    # What this process has in memory.
    nodes: dict[int, Node] = field(default_factory=dict)
    whole: bool = False  # every open node is in `nodes`

    def key_of(self, node: Node) -> str:
        """The idempotency key of one of the run's nodes."""
        return node.info.key or f"{self.id}-{node.seq}"

    @property
    def tally(self) -> RunInfo:
        """Callers get a run from `RunHandle.wait()`, and know `info` by this name too."""
        return self.info


class KeyInfo(Struct, omit_defaults=True):
    next: int = 0  # the last place in line, or the next start that a rate allows
    booked: int = 0
    arrived: int = 0  # When the latest node joined a rate's line.
    run_id: str | None = None  # the run that a debounce key is holding back, or that a start joined
    stalled: dict[str, str] = {}
    holders: int = 0  # How many nodes hold a slot of the limit.
    counted_at: int = 0  # When that number was last checked against the nodes' rows.
    front: int | None = None  # Every place in the limit's line comes after this one.


@dataclass(slots=True, eq=False)
class KeyState:
    """A versioned row that orders the decisions about one limit, rate, debounce or start key."""

    key: str
    info: KeyInfo
    version: int = 0
    changed: bool = False


class Message(Struct, frozen=True):
    """An outbox entry."""

    id: str
    exchange: str
    routing_key: str
    body: str
    exchange_type: str | None = None  # if given, the exchange is declared
    mandatory: bool = True  # It waits in the outbox until a queue is bound for it.
