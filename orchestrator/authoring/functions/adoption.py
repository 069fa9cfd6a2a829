"""Reads a Celery task's route and limits as the options of a step.

Celery has no public way to unwrap a task that retries itself, or to look a route up without changing the app.
tests/values/test_library_internals.py fails if the attribute and the router that do so change.
"""

from datetime import timedelta
from importlib import import_module
from typing import Any

from orchestrator.authoring.policies import Rate
from orchestrator.model.errors import DefinitionError

_PERIODS = {"s": timedelta(seconds=1), "m": timedelta(minutes=1), "h": timedelta(hours=1)}


def function_of(task: Any) -> Any:
    """Return the function that the user wrote. `autoretry_for` wraps it, and supplies none of its arguments."""
    return getattr(task, "_orig_run", task.run)


def queue_of(task: Any) -> str | None:
    """Return the queue that Celery sends the task to, unless that is simply the app's default."""
    options = {key: value for key in ("queue", "routing_key") if (value := getattr(task, key, None))}
    # The app's own router is left alone. It would fix the routes for good, and add the queue to those that it consumes.
    routes = import_module("celery.app.routes")
    router = routes.Router(routes.prepare(task.app.conf.task_routes), app=task.app)
    try:
        route = {} if "queue" in options else router.lookup_route(task.name, (), {}, dict(options), task) or {}
    except (LookupError, TypeError, ValueError) as error:
        raise DefinitionError(
            f"The router of {task.name} needs a call's arguments ({error!r}). Give task() a queue=.", "queue"
        ) from error
    route = {**({"queue": route} if isinstance(route, str) else route), **options}
    bound = (one for one in task.app.conf.task_queues or () if one.routing_key == route.get("routing_key"))
    queue = route.get("queue") or next(bound, None)
    return None if queue is None else str(getattr(queue, "name", queue))


def rate_of(task: Any) -> Rate | None:
    """Celery writes a rate as 10, "10/s", "0.5/m" or "100/h"."""
    text, _, unit = str(task.rate_limit or 0).partition("/")
    try:
        count, period = float(text), _PERIODS[unit or "s"]
    except (ValueError, KeyError):
        raise DefinitionError(f"The rate_limit of {task.name} must be like '10/m', not {task.rate_limit!r}.") from None
    if not count or task.app.conf.worker_disable_rate_limits:
        return None
    return Rate(int(count), period) if count.is_integer() else Rate(1, period / count)


def soft_limit_of(task: Any) -> float | None:
    return float(task.soft_time_limit or task.app.conf.task_soft_time_limit or 0) or None


def timeout_of(task: Any) -> timedelta | None:
    """A soft limit cannot interrupt a blocked call, so a task that has no hard limit is given up at twice that."""
    limit = task.time_limit or task.app.conf.task_time_limit or 2 * (soft_limit_of(task) or 0)
    return timedelta(seconds=limit) if limit else None
