"""Tasks and workflows: what @task, @graph and @script make."""

import inspect
import sys
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property, reduce
from operator import or_
from types import UnionType
from typing import (
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

from msgspec.structs import replace

from orchestrator.authoring.functions import adoption
from orchestrator.authoring.functions.homes import home_of
from orchestrator.authoring.functions.parameters import Parameters
from orchestrator.authoring.functions.signatures import Signature
from orchestrator.authoring.functions.wrappers import innermost
from orchestrator.authoring.graphs.layout import Layout, bind_companions
from orchestrator.authoring.graphs.nodes import Gate, Node, Start
from orchestrator.authoring.graphs.pending import Pending, Port, mistake
from orchestrator.authoring.graphs.uses import Use, uses_in
from orchestrator.authoring.options import TaskOptions, WorkflowOptions
from orchestrator.authoring.payloads.codec import Codec, codec_of
from orchestrator.authoring.policies import (
    Limit,
    Rate,
    Retry,
    check_period,
    check_priority,
    check_queue,
)
from orchestrator.authoring.steps import NOTHING, Origin, Step, check_all_used, origins
from orchestrator.model import documents
from orchestrator.model.bounds import check_name, micros
from orchestrator.model.errors import DefinitionError, Invalid, OrchestratorError, nearest
from orchestrator.model.failure import Failure
from orchestrator.model.spec import (
    OWNER,
    ROOT,
    ChildSpec,
    DebounceSpec,
    DeclaredSpec,
    Kind,
    LimitSpec,
    MarkSpec,
    On,
    Plan,
    Ref,
    RetrySpec,
    TaskSpec,
)

P = ParamSpec("P")
R = TypeVar("R")

Steps = Generator[Any, Any, R]
"""The return annotation of a script whose result is an R."""

_NEVER_STORED = {
    **{known.__name__: known for known in (Node, Gate, Generator, Iterator, Iterable)},
    "Steps": Steps,
    "orchestrator": sys.modules["orchestrator"],
}
"""What a workflow's result is wrapped in. A module may import these for type checkers only."""


class Declared:
    """What tasks and workflows have in common: a name, parameters and default options."""

    def __init__(self, kind: Kind, fn: Callable[..., Any], options: Mapping[str, Any], skip: int = 0) -> None:
        known = (TaskOptions if kind is Kind.TASK else WorkflowOptions).__optional_keys__
        for option in options.keys() - known:
            raise DefinitionError(f"There is no option {option!r}.{nearest(option, known)}", option)
        if not callable(fn):
            raise DefinitionError(f"Options are given by keyword, as in name={fn!r}.")
        self.name = check_name(options.get("name", getattr(fn, "__name__", None)), "name")
        written = innermost(fn)
        self.handler: Callable[..., Any] | None = None if options.get("contract") else fn
        self.module, self.__doc__ = written.__module__, fn.__doc__
        self.parameters = Parameters(fn, self.name, skip)
        timeout = options.get("timeout")
        self.home = home_of(fn)
        self._as_written = self.parameters.decorated or self.handler is None
        """Whether a wrapper may be there to tell a positional argument from a keyword."""
        self._spec: DeclaredSpec = (TaskSpec if kind is Kind.TASK else ChildSpec)(
            home=self.home if self.handler else "",
            positional=None if self._as_written else 0,
            action=self.name,
            queue=check_queue(options.get("queue", "default")),
            timeout=None if timeout is None else check_period(timeout, "timeout"),
            priority=check_priority(options.get("priority", 0)),
            limit=self._limit(kind, options.get("limit"), Limit),
            rate=self._limit(kind, options.get("rate"), Rate),
        )
        self.companions: tuple[Declared, ...] = ()

    def _limit(self, kind: Kind, policy: Limit | Rate | None, expected: type[Limit | Rate]) -> LimitSpec | None:
        if policy is None:
            return None
        if not isinstance(policy, expected):
            raise DefinitionError(f"{self.name} needs {expected.__name__}({policy!r}), not a bare {policy!r}.")
        per = micros(policy.per, "period") if isinstance(policy, Rate) else 0
        scope = policy.name or f"{'task' if kind is Kind.TASK else 'workflow'}:{self.name}"
        return LimitSpec(scope, policy.count, self.parameters.template(policy.key, "key"), per)

    @cached_property
    def spec(self) -> DeclaredSpec:
        return self._spec

    def _called(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step[Any]:
        step = self.step(self.parameters.bind(args, kwargs))
        if self._as_written and isinstance(step.spec, DeclaredSpec):
            step.spec.positional = len(args)
        return step

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} {self.name}>"

    @cached_property
    def result(self) -> Codec:
        return codec_of(self.parameters.returns())

    def step(self, values: Mapping[str, Any]) -> Step[Any]:
        refs: list[Ref] = []
        ports: list[Port] = []
        try:
            spec = replace(self.spec, args=self.parameters.dump(values, refs, ports), refs=tuple(refs))
        except Invalid:
            if any(isinstance(value, Node | Step) for value in values.values()):
                remedy = "In a graph, give it the .out of a placed step. In a script, give it what the yield returned."
                raise mistake(f"{self.name} needs a step's result, not the step or its node. {remedy}") from None
            raise
        step: Step[Any] = Step(bind_companions(spec), self.result, ports, (self, *self.companions))
        if refs:
            step.uses = tuple(
                use for name in {ref.at[0]: None for ref in refs} for use in self._uses(str(name), values)
            )
        if spec.undo:
            step.uses += self._uses_by_undo
        return step

    def _uses(self, name: str, values: Mapping[str, Any]) -> Iterator[Use]:
        return uses_in(values[name], self.parameters.annotation(name), f"argument {name!r} of {self.name}")

    @cached_property
    def _uses_by_undo(self) -> tuple[Use, ...]:
        """The declared undo gets this task's result, and the arguments whose names it shares."""
        undo, given = self.companions[0], {name: self.parameters.annotation(name) for name in self.parameters.names}
        given["result"] = self.result.annotation
        values = {name: Pending(Port(OWNER), given[name]) for name in undo.parameters.names if name in given}
        return tuple(use._replace(of_undo=True) for name in values for use in undo._uses(name, values) if use.misfit())

    def _implemented(self, fn: Callable[..., Any], skip: int = 0) -> Self:
        own, names = Signature(fn, self.name, skip), list(self.parameters.declared)
        extra = [name for name in own.declared if name not in names and name not in own.required]
        if (taken := [name for name in own.declared if name not in extra]) != names:
            raise DefinitionError(f"{self.name} takes {names}, but {innermost(fn).__name__} takes {taken}.")
        implemented = copy(self)
        implemented.handler, implemented.module, implemented.home = fn, innermost(fn).__module__, home_of(fn)
        return implemented

    def code(self) -> Callable[..., Any]:
        if self.handler is None:
            raise DefinitionError(f"{self.name} is only a contract here. Use the one that `.implement` returned.")
        return self.handler


class Task(Declared, Generic[P, R]):
    _spec: TaskSpec

    def __init__(self, fn: Callable[..., Any], options: TaskOptions) -> None:
        celery_task: Any = fn if hasattr(fn, "apply_async") else None
        self._celery_task, self._options = celery_task, options
        self.adopted = celery_task is not None
        if celery_task:
            # `autoretry_for` wraps the task's function, and supplies none of its arguments.
            run = getattr(celery_task, "_orig_run", celery_task.run)
            super().__init__(Kind.TASK, run, {"name": celery_task.name, **options})
            self._as_written, self._spec.positional = True, None
            self.handler = celery_task
        else:
            super().__init__(Kind.TASK, fn, options)
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise DefinitionError(f"{self.name} yields, which a task cannot. Use @script.")
        retry = options.get("retry", Retry())
        if not isinstance(retry, Retry):
            raise DefinitionError(f"{self.name} needs Retry(attempts={retry!r}), not a bare {retry!r}.")
        self._spec.retry = retry.spec()
        self.transactional = options.get("transactional", False)
        if self.transactional and inspect.iscoroutinefunction(fn):
            raise DefinitionError(f"{self.name} is transactional, so it cannot be async: its connection is not.")
        if "undo" in options:
            undo = self._companion(options["undo"], Ref(("result",), OWNER))
            self._spec.undo = replace(undo, in_doubt=options.get("undo_in_doubt", False))
        if "on_failure" in options:
            self._spec.hook = self._companion(options["on_failure"], Ref(("failure",), OWNER, failure=True))

    @cached_property
    def spec(self) -> TaskSpec:
        """It is completed at the first use, because a Celery app may be configured after its tasks are adopted."""
        spec, options = copy(self._spec), self._options
        if task := self._celery_task:
            if "queue" not in options:
                spec.queue = check_queue(adoption.queue_of(task) or spec.queue)
            if "timeout" not in options and (timeout := adoption.timeout_of(task)):
                spec.timeout = check_period(timeout, "timeout")
            if "rate" not in options:
                spec.rate = self._limit(Kind.TASK, adoption.rate_of(task), Rate)
            if "retry" not in options:
                spec.retry = RetrySpec(attempts=1, own=True)
        spec.undo = spec.undo and _completed(spec.undo, options["undo"].spec)
        spec.hook = spec.hook and _completed(spec.hook, options["on_failure"].spec)
        return spec

    @property
    def is_routed(self) -> bool:
        """Whether its queue comes from a Celery route."""
        return self.adopted and self.spec.queue != self._spec.queue

    def _companion(self, other: Declared, special: Ref) -> TaskSpec:
        if not isinstance(other, Task):
            raise DefinitionError(f"The undo or hook of {self.name} must itself be a @task.")
        names = other.parameters.declared
        for name in names:
            if name in self.parameters.declared:
                if not (self.parameters.may_be_supplied(name) and other.parameters.may_be_supplied(name)):
                    self.parameters.pin(name)
            elif name in other.parameters.required and (name,) != special.at:
                raise DefinitionError(
                    f"{other.name} needs {name!r}, but it gets only {special.at[0]!r} and the arguments of {self.name}."
                )
        self.companions += (other,)
        args = documents.dump(dict.fromkeys(names))
        return replace(other._spec, args=args, refs=(special,) * (special.at[0] in names), undo=None)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Step[R]:
        return self._called(args, kwargs)

    @property
    def fn(self) -> Callable[P, R]:
        """The plain function."""
        return self.code()

    def implement(self, fn: Callable[P, R] | Callable[P, Coroutine[Any, Any, R]]) -> "Task[P, R]":
        return self._implemented(fn)


def _completed(companion: DeclaredSpec, full: TaskSpec) -> DeclaredSpec:
    return replace(companion, queue=full.queue, timeout=full.timeout, rate=full.rate, retry=full.retry)


class Workflow(Declared, Generic[P, R]):
    _spec: ChildSpec
    is_script: bool

    def __init__(self, fn: Callable[..., Any], options: WorkflowOptions) -> None:
        super().__init__(Kind.CHILD, fn, options, skip=0 if self.is_script else 1)
        self._spec.id = self.parameters.template(options.get("id", ""), "id")
        debounce = options.get("debounce")
        self.debounce = None
        if debounce is not None:
            key = self.parameters.template(debounce.key, "key")
            self.debounce = DebounceSpec(micros(debounce.period, "period"), key)
        written = innermost(fn)
        if self.handler and (inspect.iscoroutinefunction(written) or inspect.isasyncgenfunction(written)):
            raise DefinitionError(f"{self.name} is async, which a workflow cannot be. Its tasks can.")
        yields, first = inspect.isgeneratorfunction(written), self.parameters.first
        if self.handler and not self.is_script and yields:
            raise DefinitionError(f"{self.name}: a @script yields its steps, and a @graph does not.")
        if self.is_script and not yields and first and (first.annotation is Start or first.annotation == "Start"):
            raise DefinitionError(f"{self.name} takes a `Start` and yields nothing, so it must be a @graph.")
        if not self.is_script and not (first and _may_be_start(first)):
            raise DefinitionError(f"The first parameter of the graph {self.name} must be `start: Start`.")

    @cached_property
    def result(self) -> Codec:
        hint = self.parameters.returns(**_NEVER_STORED)
        if hint is type(None):
            return NOTHING
        choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        wrappers = (Node, Gate, Generator)
        inner = [get_args(one)[-1] if get_origin(one) in wrappers else one for one in choices]
        bare = any(one in wrappers or get_origin(one) in (Iterator, Iterable) for one in choices)
        return codec_of(Any if bare else reduce(or_, inner))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Step[R]:
        return self._called(args, kwargs)


def _may_be_start(first: inspect.Parameter) -> bool:
    annotation = str(first.annotation)  # which may not be readable yet
    fits = first.annotation is first.empty or any(name in annotation for name in ("Start", "Node", "Any"))
    return fits or first.name == "start"


class Graph(Workflow[P, R]):
    is_script = False

    def implement(self, fn: Callable[Concatenate[Start, P], Node[R] | None]) -> "Graph[P, R]":
        return self._implemented(fn, skip=1)

    def build(self, args: str, positional: int | None = None) -> tuple[Plan, list[Declared]]:
        """Run the graph function. Also returns the tasks and workflows that it placed."""
        layout, result = self._lay_out(args, positional)
        return layout.plan(result), list(layout.declared)

    def codecs(self, args: str) -> dict[str, Codec]:
        """Run the graph function again, to learn the types of the results that may need fixing."""
        return self._lay_out(args)[0].codecs

    def _lay_out(self, args: str, positional: int | None = None) -> tuple[Layout, int | None]:
        layout = Layout()
        made: list[Origin] = []
        values = self.parameters.load(args)
        token = origins.set(made)
        try:
            last = self.parameters.call(self.code(), values, Start(layout, Port(ROOT), NOTHING), positional=positional)
        except OrchestratorError:
            raise
        except Exception as error:
            raise Invalid(f"The graph {self.name} failed on this input. {Failure.of(error)}", "input") from error
        finally:
            origins.reset(token)
        check_all_used(made, "never placed, so it would not run. Pass it to node.then().")
        if last is not None and not isinstance(last, Node):
            raise DefinitionError(f"The graph {self.name} must return a node or None, not a {type(last).__name__}.")
        if last is not None and (last.port.on is not On.SUCCEEDED or last.port.when is not None):
            last = last._mark(MarkSpec(action="result"))
        if last is not None:
            layout.require(last.port.node, (), self.result.annotation)
        return layout, None if last is None else last.port.node


class Script(Workflow[P, R]):
    is_script = True

    def implement(self, fn: Callable[P, Steps[R]]) -> "Script[P, R]":
        return self._implemented(fn)
