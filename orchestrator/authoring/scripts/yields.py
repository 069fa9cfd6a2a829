"""What a script can yield besides ordinary steps, and what it can ask of its run."""

import inspect
import logging
import uuid
from collections.abc import Callable, Generator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from random import Random
from types import CodeType
from typing import Any, Generic, NoReturn, TypeVar, cast, overload

from orchestrator.authoring.functions.signatures import Signature, signature_of
from orchestrator.authoring.graphs.pending import mistake
from orchestrator.authoring.payloads.codec import ANY, codec_of, to_plain
from orchestrator.authoring.scripts.randomness import SeparateDraws, SharedDraws
from orchestrator.authoring.signals import Signal, Update
from orchestrator.authoring.steps import Each, Step, as_step, sleep
from orchestrator.model import documents
from orchestrator.model.bounds import check_name, micros
from orchestrator.model.errors import DefinitionError
from orchestrator.model.spec import ClosureSpec, ConditionSpec, Join, JoinSpec, Kind, StartSpec

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
R = TypeVar("R", covariant=True)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_log = logging.getLogger("orchestrator.workflow")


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
    if isinstance(value, Generator) or inspect.isgeneratorfunction(value):
        raise DefinitionError("To run another generator's steps, write `yield from` and call it.")
    if callable(value) and not hasattr(value, "spec"):
        return side_effect(value)
    hint = " Call it with its arguments." if callable(value) else " Call its wait()." * isinstance(value, Signal)
    raise DefinitionError(f"A script yields steps, not a {type(value).__name__}.{hint}")


def _script_only(what: str) -> None:
    if running_script.get(None) is None:
        raise mistake(f"{what} works only in a @script's own code: not in a graph, a task or a side effect.")


def _group(join: Join, name: str, members: Any) -> Group[Any]:
    _script_only(f"{name}()")
    steps = [yielded(member).use() for member in members]
    if any(step.spec.kind in (Kind.CONDITION, Kind.START) for step in steps):
        raise DefinitionError(f"until() and continue_as_new() cannot be part of {name}().")
    if join is Join.ANY and any(map(_maps_waits, steps)):
        raise DefinitionError("A race cannot cancel the waits inside each(). Put them in parallel().")
    group: Group[Any] = Group(JoinSpec(action=name, join=join), ANY)
    group.members = steps
    return group


def _maps_waits(step: Step[Any]) -> bool:
    if isinstance(step, Group):
        return any(map(_maps_waits, step.members))
    return isinstance(step, Each) and any(item.spec.kind in (Kind.GATE, Kind.TIMER) for item in step.items)


@overload
def parallel(a: Step[A], b: Step[B], /) -> Step[tuple[A, B]]: ...
@overload
def parallel(a: Step[A], b: Step[B], c: Step[C], /) -> Step[tuple[A, B, C]]: ...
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
    _script_only("side_effect()")
    if not callable(fn) or hasattr(fn, "spec"):
        raise mistake("side_effect() needs a plain function, not yet called, as in side_effect(secrets.token_hex).")
    inner: Any = fn.func if isinstance(fn, partial) else fn
    name = getattr(inner, "__name__", type(inner).__name__)
    spec, annotation = ClosureSpec(action=name), result or Any
    if name == "<lambda>":  # replay must be able to tell it from another one
        spec.action, spec.args = "side_effect", documents.dump({"uses": sorted(_names_in(inner.__code__))})
    elif result is None and hasattr(inner, "__code__"):
        annotation = Signature(inner, name).returns()
    closure: Closure[T] = Closure(spec, codec_of(annotation))
    closure.fn = fn
    return closure


def _names_in(code: CodeType) -> set[str]:
    """Globals and attributes. Whether a comprehension has code of its own depends on the Python version."""
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def until(holds: Callable[[], object], timeout: timedelta | None = None) -> Step[bool]:
    """Wait until signal handlers have made a condition true. Gives False if the timeout came first."""
    _script_only("until()")
    if not callable(holds):
        raise mistake("until() needs a function that it can ask again, as in until(lambda: done).")
    limit = None if timeout is None else micros(timeout, "timeout")
    condition: Closure[bool] = Closure(ConditionSpec(action="until", timeout=limit), ANY)
    condition.fn = holds
    return condition


def continue_as_new(call: Step[Any]) -> Step[NoReturn]:
    """End this run and start the script again, as in `yield from continue_as_new(report(total))`."""
    _script_only("continue_as_new()")
    spec = as_step(call, "continue_as_new()").use().spec
    return Continuation(StartSpec(action=spec.action, args=spec.args), ANY)


class _ScriptLogger(logging.Logger):
    """Holds each record back until the decision that made it is committed."""

    def __init__(self, script: "ScriptContext") -> None:
        super().__init__(_log.name)
        self._script = script

    def _is_in_script(self) -> bool:
        """If not, it is in a side effect, which is never replayed."""
        return running_script.get(None) is self._script

    def isEnabledFor(self, level: int) -> bool:
        return _log.isEnabledFor(level) and not (self._script.replaying and self._is_in_script())

    def handle(self, record: logging.LogRecord) -> None:
        vars(record).setdefault("workflow_id", self._script.workflow_id)
        if not self._is_in_script():
            _log.handle(record)
            return
        with suppress(Exception):  # a wrong format is for the log's handler to report
            record.msg, record.args = record.getMessage(), None  # the arguments may change before the commit
        self._script.unlogged.append(record)


class ScriptContext:
    """A script's own run. Everything here gives the same answer in replay as it did at first."""

    def __init__(self, workflow_id: str, seed: str, started_at: int, format: int) -> None:
        self.workflow_id = workflow_id
        self.replaying = self.handling = False
        self.time, self.yield_number = started_at, 0
        self.recorded_flags: dict[str, int] = {}
        self.flags: dict[str, int | None] = {}
        self.handlers: dict[str, tuple[Signal[Any] | Update[Any, Any], Callable[..., Any]]] = {}
        self.published: dict[str, str] = {}
        self.label: str | None = None
        self.unlogged: list[logging.LogRecord] = []
        self._seed = seed
        self.shared_draws = SharedDraws(seed) if format == 1 else None

    @cached_property
    def _draws(self) -> SeparateDraws | SharedDraws:
        return self.shared_draws or SeparateDraws(self._seed)

    @property
    def random(self) -> Random:
        """Repeatable, and so not for secrets: make those with `side_effect`."""
        _script_only("Replay-safe randomness")
        return self._draws.numbers

    @cached_property
    def log(self) -> logging.Logger:
        """Silent in replay."""
        return _ScriptLogger(self)

    def release_log(self) -> None:
        records, self.unlogged = self.unlogged, []
        for record in records:
            _log.handle(record)

    def now(self) -> datetime:
        """When the last step ended or the last handled signal came."""
        return EPOCH + timedelta(microseconds=self.time)

    def uuid(self) -> uuid.UUID:
        """Repeatable, however much is drawn from `random`."""
        _script_only("Replay-safe randomness")
        return self._draws.uuid()

    def version(self, flag: str) -> bool:
        """True for the new code path. False in a run that had passed this point before the flag existed."""
        _script_only("version()")
        if flag not in self.flags:
            recorded = self.recorded_flags.get(check_name(flag, "flag"))
            self.flags[flag] = recorded if self.replaying or recorded is not None else self.yield_number
        taken_at = self.flags[flag]
        return taken_at is not None and taken_at <= self.yield_number

    def publish(self, name: str, value: object) -> None:
        """Make a value readable by `query(name)`, with no worker and after the run has closed."""
        _script_only("publish()")
        self.published[check_name(name, "query name")] = to_plain(value, f"value of {name!r}")

    def stage(self, label: str) -> None:
        """Set the run's stage, which `query()` reads."""
        _script_only("stage()")
        self.label = check_name(label, "stage")

    @overload
    def on(self, signal: Signal[None], handler: Callable[[], object]) -> None: ...
    @overload
    def on(self, signal: Signal[T], handler: Callable[[T], object]) -> None: ...
    @overload
    def on(self, signal: Update[A, B], handler: Callable[[A], B]) -> None: ...
    def on(self, signal: Signal[Any] | Update[Any, Any], handler: Callable[..., object]) -> None:
        """Call `handler` for each such signal, while the script is at a yield. It may change state, but not yield."""
        _script_only("on()")
        if self.handling:
            raise mistake("A signal handler cannot add a handler. Add it in the script's own code.")
        if inspect.isgeneratorfunction(handler) or inspect.iscoroutinefunction(handler):
            raise mistake("A signal handler cannot yield or await. Let it set state, and wait for that with until().")
        if _takes_nothing(handler):
            bare = cast(Callable[[], object], handler)
            handler = lambda _: bare()  # noqa: E731
        self.handlers[signal.name] = (signal, handler)


def _takes_nothing(handler: Callable[..., object]) -> bool:
    try:
        return not signature_of(handler).parameters
    except ValueError:  # some builtins, such as set.add, have no signature
        return False


running_script: ContextVar[ScriptContext] = ContextVar("running_script")


def current_script() -> ScriptContext:
    try:
        return running_script.get()
    except LookupError:
        raise mistake("current_script() works only inside a @script. In a task, use current().") from None
