"""A backend for `django.tasks`. Each task that is enqueued is a run of one step, whose id is the result's."""

import builtins
import re
import sys
import uuid
from datetime import datetime, timedelta
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from traceback import format_exception
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.module_loading import import_string
from pydantic import BaseModel

from orchestrator.authoring.definitions import Task
from orchestrator.authoring.payloads import django_models
from orchestrator.authoring.policies import Retry
from orchestrator.client.views.base import FailureView
from orchestrator.django import engine
from orchestrator.model.errors import Invalid, NotFound, nearest
from orchestrator.model.state import State, Status
from orchestrator.runtime.worker.context import current

# The framework is a part of Django from 6.0 on. Its backport has the same names in another package.
_PACKAGE = "django.tasks" if find_spec("django.tasks") and not apps.is_installed("django_tasks") else "django_tasks"
if not find_spec(_PACKAGE):
    raise ImproperlyConfigured("Before Django 6, this backend needs the backport: pip install django-tasks")
_base, _signals, _exceptions = (import_module(f"{_PACKAGE}.{name}") for name in ("base", "signals", "exceptions"))
_normalize = import_module("django_tasks.utils" if _PACKAGE == "django_tasks" else "django.utils.json").normalize_json
if TYPE_CHECKING:
    from django_tasks.backends.base import BaseTaskBackend
else:
    BaseTaskBackend = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend

NAME = "django.task"
_OPTIONS = ("ATTEMPTS", "TIMEOUT")


class Enqueued(BaseModel):
    """What a result says of its task, beside the arguments."""

    backend: str
    queue_name: str
    priority: int
    run_after: datetime | None
    at: datetime


def run(function: str, args: list[Any], kwargs: dict[str, Any], enqueued: Enqueued) -> Any:
    """Run a task of django.tasks."""
    attempt, now = current(), timezone.now()
    result = _result(attempt.workflow_id, function, args, kwargs, enqueued)
    task, sender, statuses = result.task, type(result.task.get_backend()), _base.TaskResultStatus
    _set(result, status=statuses.RUNNING, started_at=now, last_attempted_at=now, worker_ids=[NAME] * attempt.attempt)
    _signals.task_started.send(sender, task_result=result)
    context = [_base.TaskContext(task_result=result)] if task.takes_context else []
    try:
        value = _normalize(task.call(*context, *args, **kwargs))
    except Exception as error:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        result.errors.append(_base.TaskError(exception_class_path=path, traceback="".join(format_exception(error))))
        if attempt.attempt >= task.get_backend().retry.attempts:
            _set(result, status=statuses.FAILED, finished_at=timezone.now())
            _signals.task_finished.send_robust(sender, task_result=result)
        raise
    _set(result, status=statuses.SUCCESSFUL, finished_at=timezone.now(), _return_value=value)
    _signals.task_finished.send_robust(sender, task_result=result)
    return value


@cache
def _step_for(queue: str) -> Task[..., Any]:
    """A worker with no `-Q` serves the queues that definitions use, so each queue has a definition."""
    return Task(run, {"name": NAME if queue == "default" else f"{NAME}.{queue}", "queue": queue, "retry": Retry(1)})


class DurableBackend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        for key in self.options.keys() - set(_OPTIONS):
            raise ImproperlyConfigured(f"TASKS[{alias!r}] has no option {key!r}.{nearest(key.upper(), _OPTIONS)}")
        self.retry = Retry(attempts=self.options.get("ATTEMPTS", 1))
        timeout = self.options.get("TIMEOUT")
        self.timeout = timedelta(seconds=timeout) if isinstance(timeout, int | float) else timeout
        for queue in sorted({"default", *self.queues}):
            engine.load(_step_for(queue))

    @staticmethod
    def declare_tasks() -> None:
        """Make each of the project's backends, so that a worker knows their queues before it starts."""
        import_module(_PACKAGE).task_backends.all()

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        if remedy := django_models.remedy([args, kwargs]):
            raise TypeError(f"The arguments of {task.name} are refused. {remedy}")
        now, path, queue = timezone.now(), task.module_path, task.queue_name
        enqueued = Enqueued(
            backend=self.alias, queue_name=queue, priority=task.priority, run_after=task.run_after, at=now
        )
        result = _result(f"{task.name[:30]}-{uuid.uuid4().hex}", task, args, kwargs, enqueued)
        call = _step_for(queue if queue in self.queues else "default")(path, result.args, result.kwargs, enqueued)
        engine.start(
            call.options(retry=self.retry, timeout=self.timeout, queue=queue, priority=max(int(task.priority), 0)),
            id=result.id,
            tags={"task": path},
            delay=task.run_after - now if task.run_after and task.run_after > now else None,
        )
        _signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            handle = engine.run(str(result_id))
            stored = handle.row(follow=True)
        except (NotFound, Invalid) as error:
            raise _exceptions.TaskResultDoesNotExist(str(error)) from None
        if not f"{stored.workflow}.".startswith(f"{NAME}."):
            raise _exceptions.TaskResultDoesNotExist(f"{result_id!r} is a run of {stored.workflow}, and not a task.")
        node = handle.node(stored.workflow)
        given, statuses = node.input, _base.TaskResultStatus
        result = _result(result_id, given["function"], given["args"], given["kwargs"], Enqueued(**given["enqueued"]))
        begun = [attempt.started_time for attempt in node.attempts if attempt.started_time]
        _set(
            result,
            status=statuses.RUNNING if node.state is State.RUNNING else statuses.READY,
            started_at=_as_django_has_it(begun[0] if begun else None),
            last_attempted_at=_as_django_has_it(begun[-1] if begun else None),
            errors=[_error(error.failure) for error in node.errors],
            worker_ids=[node.worker or NAME] * len(begun),
        )
        if stored.status is not Status.RUNNING:
            succeeded = stored.status is Status.COMPLETED
            _set(
                result,
                status=statuses.SUCCESSFUL if succeeded else statuses.FAILED,
                finished_at=_as_django_has_it(node.closed_time),
                _return_value=handle.result() if succeeded else None,
            )
        return result


def _result(id: str, task: Any, args: Any, kwargs: Any, enqueued: Enqueued) -> Any:
    if isinstance(task, str):
        task = _find(task).using(**enqueued.model_dump(exclude={"at"}))
    return _base.TaskResult(
        task=task,
        id=id,
        status=_base.TaskResultStatus.READY,
        enqueued_at=enqueued.at,
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=args,
        kwargs=kwargs,
        backend=enqueued.backend,
        errors=[],
        worker_ids=[],
    )


def _find(path: str) -> Any:
    """Any client of the API can name a path, and importing a module runs it. So only the project's are imported."""
    module = path.rpartition(".")[0]
    own = [settings.SETTINGS_MODULE or "", *(config.name for config in apps.get_app_configs())]
    if module not in sys.modules and ("__main__" in path or _top(module) not in map(_top, own)):
        raise ImportError(f'{module} is outside the installed apps. Add it to ORCHESTRATOR["MODULES"].')
    task = import_string(path)
    if not isinstance(task, _base.Task):
        raise TypeError(f"{path} is not a task of {_PACKAGE}.")
    return task


def _top(module: str) -> str:
    return module.partition(".")[0]


def _set(result: Any, **fields: object) -> None:
    """A result is frozen, and Django's own backends change it in this way too."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def _as_django_has_it(time: datetime | None) -> datetime | None:
    return timezone.make_naive(time) if time and timezone.is_naive(timezone.now()) else time


def _error(failure: FailureView) -> Any:
    """A failure stores only the name of its class. The traceback has the module too."""
    paths = re.findall(rf"^([\w.]+\.{re.escape(failure.type)})(?::|$)", failure.traceback or "", re.MULTILINE)
    builtin = failure.type if hasattr(builtins, failure.type) else "Exception"
    path = paths[-1] if paths else f"builtins.{builtin}"
    return _base.TaskError(
        exception_class_path=path, traceback=failure.traceback or f"{failure.type}: {failure.message}"
    )
