"""The options that @task, @graph and @script take."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypedDict

from orchestrator.authoring.policies import Debounce, Limit, Rate, Retry

if TYPE_CHECKING:
    from orchestrator.authoring.definitions import Task


class SharedOptions(TypedDict, total=False):
    name: str
    queue: str
    timeout: timedelta
    priority: int
    limit: Limit
    rate: Rate
    contract: bool
    """Declared here, and implemented by another service with `.implement`."""


class TaskOptions(SharedOptions, total=False):
    retry: Retry
    transactional: bool
    """The handler writes through `current().connection`, and its writes commit with its outcome."""
    undo: "Task[..., Any]"
    """Gets the arguments whose names it shares, and the task's result as `result`."""
    undo_in_doubt: bool
    on_failure: "Task[..., Any]"
    """Runs after the last attempt. Gets the arguments whose names it shares, and a `Problem` as `failure`."""


class WorkflowOptions(SharedOptions, total=False):
    id: str
    """A format over the arguments, such as "order-{order_id}"."""
    debounce: Debounce
