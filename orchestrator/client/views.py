"""What reads return. Attributes are snake_case in Python, and camelCase in `model_dump` and on the wire."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, WithJsonSchema
from pydantic.alias_generators import to_camel

from orchestrator.model import documents
from orchestrator.model.events import EventType
from orchestrator.model.spec import Definition, Join, Kind, On, OnClose, Role
from orchestrator.model.state import State, Status, Tag

T = TypeVar("T")

STATUSES = tuple(status for status in Status if status is not Status.RESERVED)
RunStatus = Annotated[Status, WithJsonSchema({"type": "string", "enum": [status.value for status in STATUSES]})]


class View(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
        defer_build=True,
    )


class Page(View, Generic[T]):
    items: list[T]
    next_cursor: str | None = None
    """Pass it as `cursor` for the next page. Null on the last."""


class FailureView(View):
    type: str
    message: str
    traceback: str | None = None
    node: str | None = None


class AttemptError(View):
    attempt: int
    time: datetime
    failure: FailureView


class ActivityState(StrEnum):
    SCHEDULED = "scheduled"
    STARTED = "started"
    COMPLETED = "completed"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELED = "canceled"
    SKIPPED = "skipped"


class RunSummary(View):
    workflow_id: str
    run_id: str
    workflow_type: str
    status: RunStatus
    start_time: datetime
    close_time: datetime | None
    last_activity: str | None
    """The task that was scheduled last."""
    last_activity_state: ActivityState | None
    task_queue: str
    history_length: int
    parent_workflow_id: str | None
    stage: str | None
    paused: bool
    blocked: str | None
    """Why it cannot go on until an operator or a deploy mends it."""
    tags: dict[str, Tag]


# The detail. Here a payload is an array of JSON texts: one for each argument, and none for a null result.


class SignalView(View):
    event_id: int
    name: str
    time: datetime
    input: list[str]
    consumed: bool
    payload_omitted: bool = False


class Activity(View):
    node: str
    role: Role
    scheduled_event_id: int
    type: str
    task_queue: str
    input: list[str]
    state: ActivityState
    attempt: int
    scheduled_time: datetime | None
    started_time: datetime | None
    closed_time: datetime | None
    result: list[str]
    failure: FailureView | None
    reset_event_id: int | None
    """Reset to it to go back to before this task. Null if nothing precedes the task."""
    errors: list[AttemptError]
    """The latest 20, without tracebacks. The node's own detail has them all."""
    payload_omitted: bool = False
    """The input or result is too large to show here. The node's own detail has it."""


class TimerView(View):
    event_id: int
    timer_id: str
    """The name of the timer, or of the wait whose timeout it is."""
    duration: timedelta
    started_time: datetime
    due_time: datetime
    fired_time: datetime | None
    canceled_time: datetime | None


class PendingActivity(View):
    node: str
    type: str
    task_queue: str
    state: ActivityState
    node_state: State
    attempt: int
    """The one that is running or comes next."""
    max_attempts: int | None
    last_failure: FailureView | None
    scheduled_time: datetime | None
    last_started_time: datetime | None
    next_attempt_time: datetime | None
    worker: str | None
    progress: Any
    """What the handler last gave to `heartbeat`."""


class PendingChild(View):
    workflow_id: str
    run_id: str
    type: str
    parent_close_policy: OnClose
    node: str | None


class PendingWorkflowTask(View):
    """A graph that is to be built, or a script that is to be advanced."""

    state: ActivityState
    attempt: int
    last_failure: FailureView | None


class ExecutionTimeouts(View):
    workflow_execution_timeout: timedelta | None = None
    """Always null: each run has its own timeout."""
    workflow_run_timeout: timedelta | None
    workflow_task_timeout: timedelta | None = None
    """Always null: a lease guards that work."""


class ParentView(View):
    workflow_id: str
    run_id: str
    waits: bool
    parent_close_policy: OnClose


class RunDetail(RunSummary):
    waiting_for: str | None
    """One sentence on what an open run waits for."""
    ending: RunStatus | None
    """The status that an open run will have once it has stopped and compensated."""
    first_run_id: str
    continued_from_run_id: str | None
    reset_from_run_id: str | None
    next_run_id: str | None
    parent: ParentView | None
    root_workflow_id: str
    child_count: int
    input: list[str]
    result: list[str]
    failure: FailureView | None
    signals: list[SignalView]
    awaited_signals: list[str]
    unconsumed_signals: dict[str, int]
    activities: list[Activity]
    timers: list[TimerView]
    execution_timeouts: ExecutionTimeouts
    pending_activities: list[PendingActivity]
    pending_children: list[PendingChild]
    pending_workflow_task: PendingWorkflowTask | None
    in_doubt: list[str]
    """Steps that may or may not have taken effect."""
    undone: list[str]
    """Steps whose undo has succeeded, in that order."""
    queries: list[str]
    node_count: int
    truncated: bool
    """The run is too large for the lists to be whole. The graph, history and children are paged."""
    archived: bool = False


# The graph and the history. Here a payload is a JSON value.


class EdgeView(View):
    source: str
    on: On
    when: str | None
    """The JSON text that the source's result must equal."""


class MapProgress(View):
    total: int | None
    """Null until the list is known."""
    states: dict[State, int]


class GraphNode(View):
    id: str
    kind: Kind
    state: State
    attempt: int = 0
    output: Any = None
    depends_on: list[str]
    """The sources of its edges or, if it has none, its owner."""
    edges: list[EdgeView] = []
    join: Join = Join.ALL
    action: str
    """The task, workflow or signal, or a mark's stage."""
    queue: str | None = None
    role: Role
    owner: str | None = None
    """The map of an item, or the step of an undo, hook or effect."""
    scheduled_time: datetime | None = None
    started_time: datetime | None = None
    closed_time: datetime | None = None
    due_time: datetime | None = None
    """When its timer, timeout or backoff ends."""
    timed_out: bool = False
    in_doubt: bool = False
    failure: FailureView | None = None
    child_workflow_id: str | None = None
    items: MapProgress | None = None
    output_omitted: bool = False
    """The output is too large to show here. The node's own detail has it."""


class GraphPage(View):
    nodes: list[GraphNode]
    next_cursor: str | None = None


class AttemptView(View):
    attempt: int
    started_time: datetime | None
    closed_time: datetime | None
    failure: FailureView | None


class NodeDetail(GraphNode):
    input: Any = None
    attempts: list[AttemptView] = []
    errors: list[AttemptError] = []
    max_attempts: int | None = None
    timeout: timedelta | None = None
    worker: str | None = None
    progress: Any = None
    idempotency_key: str | None = None
    reset_event_id: int | None = None


class HistoryEvent(View):
    event_id: int
    time: datetime
    type: EventType
    node: str | None
    signal: str | None
    attempt: int
    detail: str | None
    """A status, a stage, an operator's verb and reason, or a handler's progress as JSON text."""
    failure: FailureView | None


# The fleet


class QueueView(View):
    name: str
    depth: int
    """Tasks that are ready and that no worker has taken."""
    oldest_wait_seconds: float | None
    workers: int
    problem: str | None


class WorkerView(View):
    id: str
    alive: bool
    start_time: datetime
    last_seen_time: datetime
    queues: list[str] | None
    """Null if it serves them all."""
    tasks: list[str]
    workflows: list[str]
    pool: str
    concurrency: int
    running: int
    abandoned: int
    """Timed-out attempts whose threads still run."""


class ReaperView(View):
    id: str
    alive: bool
    last_sweep_time: datetime
    standing_in: bool
    """It runs inside a worker, for want of a beat."""


class LimitView(View):
    key: str
    limit: int | None
    holders: int
    waiters: int


class Fleet(View):
    time: datetime
    queues: list[QueueView]
    workers: list[WorkerView]
    reaper: ReaperView | None
    blocked: list[RunSummary]
    blocked_count: int
    limits: list[LimitView]
    """The 100 keys with the most waiters."""


class DefinitionView(View):
    name: str
    kind: Literal["workflow", "task"]
    task_queue: str
    description: str
    parameters: list[str]
    input_schema: dict[str, Any]
    """JSON Schema of the arguments, as one object."""
    signals: dict[str, Any]
    """JSON Schema of each signal's payload."""

    @classmethod
    def of(cls, definition: Definition) -> Self:
        return cls(
            name=definition.spec.action,
            kind="task" if definition.spec.kind is Kind.TASK else "workflow",
            task_queue=definition.spec.queue,
            description=definition.doc,
            parameters=definition.parameters,
            input_schema=documents.parse(definition.schema),
            signals={name: documents.parse(schema) for name, schema in definition.signals.items()},
        )


class Check(View):
    status: Literal["ok", "failing", "unknown"]
    detail: str | None = None


class Health(View):
    status: Literal["ok", "degraded", "down"]
    """Down without the database. Degraded if runs are accepted, but may not move."""
    checks: dict[Literal["database", "broker", "queues", "reaper"], Check]


class BulkFailure(View):
    workflow_id: str
    run_id: str
    error: str


class BulkReport(View):
    matched: int
    changed: int = 0
    unchanged: int = 0
    """Already closed or stopping, or since replaced by a newer run."""
    failures: list[BulkFailure] = []
