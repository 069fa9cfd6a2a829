"""A graph as plain data. A spec never changes once it is stored."""

from enum import StrEnum

from msgspec import Struct, field

from orchestrator.model.bounds import SECOND

Path = tuple[str | int, ...]
Template = tuple[str | Path, ...]
"""Literal text and paths into a node's arguments, such as ("order-", ("request", "order_id"))."""

ROOT = 0
"""The start node. It holds the run's input and options, and is claimed to build a graph or advance a script."""
DEADLINE = -1
"""The node that times the run out."""
OWNER = -2
"""In a reference: the step that an undo or hook belongs to."""
ITEM = -3
"""In a reference: the current item of a map."""
FIXER = -4
"""The hidden node that has a worker fix the results that clients gave a graph without its code."""
FIRST_STRAGGLER = -10
"""Stragglers are numbered downwards from here, so that they take no number from a script."""

UNDO_KEY_SUFFIX = "-undo"


class Kind(StrEnum):
    START = "start"
    TASK = "task"
    GATE = "gate"
    TIMER = "timer"
    CHILD = "child"
    JOIN = "join"
    MARK = "mark"  # sets the stage or logs a line, and passes its source's result on
    MAP = "map"
    SEND = "send"
    CLOSURE = "closure"  # a function that a script yielded
    CONDITION = "condition"  # a script's wait for its own state
    DEADLINE = "deadline"
    STRAGGLER = "straggler"  # An attempt that has timed out, and that a live worker is still running.


WAITS = frozenset({Kind.GATE, Kind.TIMER})
PASSING = frozenset({Kind.JOIN, Kind.MARK})  # they do no work of their own


class Role(StrEnum):
    STEP = "step"
    ITEM = "item"  # of the map that owns it
    EFFECT = "effect"  # a child or signal that its owner's handler asked for
    HOOK = "hook"  # runs after its owner failed for good
    UNDO = "undo"
    INHERITED = "inherited"  # A step of the run that was retried. It was not undone, and this run never reached it.


FORWARD = frozenset({Role.STEP, Role.ITEM, Role.EFFECT})


class Join(StrEnum):
    ALL = "all"
    ANY = "any"
    SETTLED = "settled"


class On(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timedOut"
    ALWAYS = "always"


class OnClose(StrEnum):
    """What happens to an open child when its parent closes."""

    TERMINATE = "terminate"
    REQUEST_CANCEL = "request_cancel"
    ABANDON = "abandon"


class Edge(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    target: int
    on: On = On.SUCCEEDED
    when: str | None = None  # JSON that the source's result must equal


class Ref(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Puts part of another node's result, or its failure, into the arguments."""

    at: Path
    node: int
    path: Path = ()
    failure: bool = False
    declared: bool = False  # the path names only declared fields, so it can be missing only if the code has changed


class RetrySpec(Struct, frozen=True, omit_defaults=True):
    attempts: int = 3  # 0 means no end
    delay: int = SECOND
    factor: float = 2.0
    max_delay: int = 300 * SECOND
    own: bool = False  # An adopted Celery task decides for itself whether and when it is retried.


DEFAULT_RETRY = RetrySpec()


class LimitSpec(Struct, frozen=True, omit_defaults=True):
    """At most `count` at once or, with `per`, in any period of that length."""

    scope: str
    count: int
    key: Template = ()
    per: int = 0


class Spec(Struct, omit_defaults=True, gc=False):
    kind: Kind
    name: str = ""  # unique in its run
    action: str = ""  # the task, workflow or signal
    queue: str = ""
    args: str = "{}"
    refs: tuple[Ref, ...] = ()
    home: str = ""  # Where the function is defined. See model/homes.py.
    positional: int | None = 0  # How many arguments to pass by position. None passes the required ones.

    edges: list[Edge] = []
    sources: tuple[int, ...] = ()
    indegree: int = 0
    join: Join = Join.ALL
    role: Role = Role.STEP
    owner: int | None = None
    yield_number: int = field(default=0, name="turn")  # Which of a script's yields made it, from 1.

    delay: int = 0  # a timer's length, or the wait before a task or run begins
    timeout: int | None = None  # of an attempt, a gate, or a run
    retry: RetrySpec = DEFAULT_RETRY
    priority: int = 0
    limit: LimitSpec | None = None
    rate: LimitSpec | None = None

    undo: "Spec | None" = None
    in_doubt: bool = False  # on an undo: also run it if the step may have taken effect
    own_undos: bool = False  # On the undo of a child: it runs the undos of that child's own steps.
    hook: "Spec | None" = None

    id: Template = ()  # of a child or run
    detached: bool = False
    on_close: OnClose = OnClose.TERMINATE

    items: int = 0  # a map over a known list is followed by this many nodes
    item: "Spec | None" = None  # a map over an earlier result makes its nodes from this
    width: int | None = None
    collect: bool = False
    required: tuple[int, ...] = ()  # The places in a map or join whose readers cannot take None. ITEM means all.
    needs_fixing: bool = False  # Its result's type supplies what JSON may leave open, such as defaults.

    merge: bool = False  # of a signal that is sent
    stage: str | None = None
    log: str | None = None

    unchecked: bool = False  # On a start node: the input came from a client that does not have the workflow's code.


class Plan(Struct, frozen=True):
    """A built graph. `specs[i]` is node i + 1, and every edge leads to a later node."""

    edges: list[Edge]  # from the start node
    specs: list[Spec]
    result: int | None = None
    outputs: tuple[int, ...] = ()  # instead of `result`: an object of these nodes' outputs, by name


class DebounceSpec(Struct, frozen=True):
    period: int
    key: Template = ()


class Definition(Struct, frozen=True, omit_defaults=True):
    """What workers record about a task or workflow, so that a process without the code can use it."""

    spec: Spec  # its kind (TASK or CHILD), name and default options
    parameters: list[str]
    schema: str  # JSON Schema of the arguments object
    signals: dict[str, str] = {}
    debounce: DebounceSpec | None = None
    doc: str = ""
