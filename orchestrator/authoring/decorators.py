"""The decorators @task, @graph and @script."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, overload

from orchestrator.authoring.definitions import Graph, Script, Steps, Task
from orchestrator.authoring.definitions.tasks import TaskOptions
from orchestrator.authoring.definitions.workflows import WorkflowOptions
from orchestrator.authoring.graphs.nodes import Node, Start

P = ParamSpec("P")
R = TypeVar("R")


class _MakesTask(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /) -> Task[P, R]: ...


class _MakesGraph(Protocol):
    @overload
    def __call__(self, fn: Callable[Concatenate[Start, P], Node[R]], /) -> Graph[P, R]: ...
    @overload
    def __call__(self, fn: Callable[Concatenate[Start, P], None], /) -> Graph[P, None]: ...


class _MakesScript(Protocol):
    def __call__(self, fn: Callable[P, Steps[R] | Coroutine[Any, Any, R]], /) -> Script[P, R]: ...


@overload
def task(fn: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
@overload
def task(fn: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
@overload
def task(**options: Unpack[TaskOptions]) -> _MakesTask: ...
def task(fn: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
    """Make a function, or an existing Celery task, into a step that workers run at least once."""
    return partial(Task, options=options) if fn is None else Task(fn, options)


@overload
def graph(fn: Callable[Concatenate[Start, P], Node[R]], /) -> Graph[P, R]: ...
@overload
def graph(fn: Callable[Concatenate[Start, P], None], /) -> Graph[P, None]: ...
@overload
def graph(**options: Unpack[WorkflowOptions]) -> _MakesGraph: ...
def graph(fn: Callable[..., Any] | None = None, /, **options: Unpack[WorkflowOptions]) -> Any:
    """A workflow whose function runs once per run, and lays the steps out as a graph."""
    return partial(Graph, options=options) if fn is None else Graph(fn, options)


@overload
def script(fn: Callable[P, Steps[R] | Coroutine[Any, Any, R]], /) -> Script[P, R]: ...
@overload
def script(**options: Unpack[WorkflowOptions]) -> _MakesScript: ...
def script(fn: Callable[..., Any] | None = None, /, **options: Unpack[WorkflowOptions]) -> Any:
    """A workflow that awaits or yields its steps. It is replayed, so it must be deterministic."""
    return partial(Script, options=options) if fn is None else Script(fn, options)
