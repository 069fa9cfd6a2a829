"""What a script can yield besides ordinary steps, and what it can ask of its run."""

import inspect
import logging
import sys
import uuid
from collections.abc import Callable, Generator, MutableMapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from random import Random
from typing import Any, Generic, NoReturn, TypeVar, cast, overload

from pydantic_core import to_json

from orchestrator.authoring.codec import ANY, codec_of
from orchestrator.authoring.parameters import Parameters
from orchestrator.authoring.pending import mistake
from orchestrator.authoring.signals import Signal, Update
from orchestrator.authoring.steps import Step, as_step, sleep
from orchestrator.model.bounds import check_name, check_payload, micros
from orchestrator.model.spec import Join, Kind, Spec

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
R = TypeVar("R", covariant=True)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Closure(Step[T]):
    __slots__ = ("fn",)
    fn: Callable[[], Any]


class Group(Step[T]):
    __slots__ = ("members",)
    members: list[Step[Any]]


class Continuation(Step[T]):
    __slots__ = ()


@dataclass(frozen=True)
class Winner(Generic[R]):
    """The step that won a race: its position among the arguments, and its result."""

    index: int
    value: R


def yielded(value: object) -> Step[Any]:
    """The step that a yielded value stands for."""
    if isinstance(value, Step):
        return value
    if isinstance(value, timedelta):
        return sleep(value)
    if isinstance(value, list | tuple):
        return _group(Join.ALL, "parallel", value)
    if callable(value) and not hasattr(value, "spec"):
        return side_effect(value)
    if isinstance(value, Generator):
        raise mistake("To run another generator's steps, write `yield from`.")
    return as_step(value, "yield")


def _group(join: Join, name: str, members: Any) -> Group[Any]:
    steps = [yielded(member).use() for member in members]
    if any(step.spec.kind in (Kind.CONDITION, Kind.START) for step in steps):
        raise mistake(f"until() and continue_as_new() cannot be part of {name}().")
    group: Group[Any] = Group(Spec(Kind.JOIN, action=name, join=join), ANY)
    group.members = steps
    return group


@overload
def parallel(a: Step[A], b: Step[B], /) -> Step[tuple[A, B]]: ...
@overload
def parallel(*steps: Step[T]) -> Step[tuple[T, ...]]: ...
def parallel(*steps: Step[Any]) -> Step[Any]:
    """Run steps side by side, as yielding a list does. Once all have settled, the first failure is raised."""
    group = _group(Join.ALL, "parallel", steps)
    group.codec = codec_of(tuple)
    return group


def race(*steps: Step[T] | timedelta) -> Step[Winner[T | None]]:
    """The first step to end wins. Losing timers and waits are canceled; tasks and children are left to finish."""
    if not steps:
        raise mistake("race() needs at least one step.")
    return _group(Join.ANY, "race", steps)


def side_effect(fn: Callable[[], T], result: type[T] | None = None) -> Step[T]:
    """Call a function once and record what it returns. `result` is its type, if it has no annotation."""
    annotation = result or (Parameters(fn, "side_effect").hints.get("return", Any) if hasattr(fn, "__code__") else Any)
    name = getattr(fn, "__name__", "<lambda>")
    closure: Closure[T] = Closure(
        Spec(Kind.CLOSURE, action="side_effect" if name == "<lambda>" else name), codec_of(annotation)
    )
    closure.fn = fn
    return closure


def until(holds: Callable[[], object], timeout: timedelta | None = None) -> Step[bool]:
    """Wait until signal handlers have made a condition true. Gives False if the timeout came first."""
    limit = None if timeout is None else micros(timeout, "timeout")
    condition: Closure[bool] = Closure(Spec(Kind.CONDITION, action="until", timeout=limit), ANY)
    condition.fn = holds
    return condition


def continue_as_new(call: Step[Any]) -> Step[NoReturn]:
    """End this run and start the script again, as in `yield from continue_as_new(report(total))`."""
    spec = as_step(call, "continue_as_new()").use().spec
    return Continuation(Spec(Kind.START, action=spec.action, args=spec.args), ANY)


class _ReplayLog(logging.LoggerAdapter[logging.Logger]):
    """Holds each record back until the decision that made it is committed."""

    def __init__(self, script: "ScriptContext") -> None:
        super().__init__(logging.getLogger("orchestrator.workflow"), {"workflow_id": script.workflow_id})
        self._script = script

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **kwargs.get("extra", {})}}

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if self._script.replaying or not self.isEnabledFor(level):
            return
        text = str(msg) % args if args else str(msg)
        if kwargs.get("exc_info") is True:
            kwargs["exc_info"] = sys.exc_info()
        self._script.unlogged.append(partial(super().log, level, "%s", text, **kwargs))


class ScriptContext:
    """A script's own run. Everything here gives the same answer in replay as it did at first."""

    def __init__(self, workflow_id: str, seed: str, started_at: int) -> None:
        self.workflow_id = workflow_id
        self.replaying = False
        self.time, self.turn = started_at, 0
        self.recorded_flags: dict[str, int] = {}
        self.flags: dict[str, int | None] = {}
        self.handlers: dict[str, tuple[Signal[Any] | Update[Any, Any], Callable[..., Any]]] = {}
        self.published: dict[str, str] = {}
        self.label: str | None = None
        self.unlogged: list[Callable[[], None]] = []
        self._seed = seed

    @cached_property
    def random(self) -> Random:
        """Repeatable, and so not for secrets: make those with `side_effect`."""
        return Random(self._seed)

    @cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """Silent in replay."""
        return _ReplayLog(self)

    def now(self) -> datetime:
        """When the last step ended or the last handled signal came."""
        return EPOCH + timedelta(microseconds=self.time)

    def uuid(self) -> uuid.UUID:
        return uuid.UUID(int=self.random.getrandbits(128), version=4)

    def version(self, flag: str) -> bool:
        """True for the new code path. False in a run that had passed this point before the flag existed."""
        if flag not in self.flags:
            recorded = self.recorded_flags.get(check_name(flag, "flag"))
            self.flags[flag] = recorded if self.replaying or recorded is not None else self.turn
        taken_at = self.flags[flag]
        return taken_at is not None and taken_at <= self.turn

    def publish(self, name: str, value: object) -> None:
        """Make a value readable by `query(name)`, with no worker and after the run has closed."""
        self.published[check_name(name, "query name")] = check_payload(to_json(value), f"value of {name!r}")

    def stage(self, label: str) -> None:
        self.label = check_name(label, "stage")

    @overload
    def on(self, signal: Signal[None], handler: Callable[[], object]) -> None: ...
    @overload
    def on(self, signal: Signal[T], handler: Callable[[T], object]) -> None: ...
    @overload
    def on(self, signal: Update[A, B], handler: Callable[[A], B]) -> None: ...
    def on(self, signal: Signal[Any] | Update[Any, Any], handler: Callable[..., object]) -> None:
        """Call `handler` for each such signal, while the script is at a yield. It may change state, but not yield."""
        if inspect.isgeneratorfunction(handler) or inspect.iscoroutinefunction(handler):
            raise mistake("A signal handler cannot yield or await. Let it set state, and wait for that with until().")
        if not inspect.signature(handler).parameters:
            bare = cast(Callable[[], object], handler)
            handler = lambda _: bare()  # noqa: E731
        self.handlers[signal.name] = (signal, handler)


running_script: ContextVar[ScriptContext] = ContextVar("running_script")


def current_script() -> ScriptContext:
    try:
        return running_script.get()
    except LookupError:
        raise mistake("current_script() works only inside a @script. In a task, use current().") from None
