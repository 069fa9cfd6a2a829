"""Drives a script's generator: through its recorded history first, and then on to its next decision."""

from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from types import FrameType, GeneratorType
from typing import Any

from orchestrator.authoring import fixing
from orchestrator.authoring.definitions import Workflow
from orchestrator.authoring.graphs.layout import Layout
from orchestrator.authoring.references.pending import Port, mistake
from orchestrator.authoring.scripts import handlers
from orchestrator.authoring.scripts.context import ScriptContext, running_script
from orchestrator.authoring.scripts.matching import REMEDY, Mismatch, difference, mistaken_lambda, show
from orchestrator.authoring.scripts.outcomes import Placed, outcome
from orchestrator.authoring.scripts.yields import Closure, Continuation, Group, yielded
from orchestrator.authoring.steps import Each, Origin, Step, check_all_used, origins
from orchestrator.model.commands import Decision, Fixes, Handled, ScriptView
from orchestrator.model.errors import DefinitionError, Fail, Invalid, StepFailed
from orchestrator.model.failure import Failure
from orchestrator.model.spec import ROOT, ClosureSpec, ConditionSpec, Kind, On, Role
from orchestrator.model.state import FINAL, Node, StoredSignal

MOST_UNWINDS = 100


class _Dropped(BaseException):
    """Unwinds a generator. Unlike GeneratorExit, it allows a `finally` block to yield, at any depth."""


@dataclass(frozen=True)
class Ending:
    result: str | None = None
    failure: Failure | None = None
    next_args: str | None = None


class Replay:
    def __init__(
        self, script: Workflow[..., Any], args: str, workflow_id: str, view: ScriptView, positional: int | None
    ) -> None:
        self._positional = positional
        self.script, self._args, self._queue = script, args, view.queue
        self._left_out: set[str] = set()
        """The names of the signals whose refused messages are left out of the replay."""
        self._begin(workflow_id, view)

    def _begin(self, workflow_id: str, view: ScriptView) -> None:
        self._unused: list[Origin] = []
        self.context = ScriptContext(workflow_id, view.seed, view.started_at, view.format)
        self._fixes = Fixes()
        self.spoiled = False
        """Whether a handler crashed, in which case only a new replay can restore the script's variables."""
        self.layout = Layout()
        self.decisions = 0
        self.closures: dict[int, Closure[Any]] = {}
        self.awaited: Placed | None = None
        self._generator: Generator[Any, Any, Any] | None = None
        self._last_handled: dict[str, int] = {}
        """For each name, the number of the last signal that a handler got."""

    def catch_up(self, view: ScriptView, nodes: dict[int, Node], signals: list[StoredSignal]) -> None:
        """Replay to the run's recorded yield. Needs the nodes and handled signals from this one's yield on."""
        from_the_top = self._generator is None
        while True:
            try:
                return self._catch_up(view, nodes, signals)
            except handlers.NoLongerRefused as accepted:
                if not from_the_top:
                    raise
                self.drop()
                self._left_out.add(accepted.name)
                self._begin(self.context.workflow_id, view)

    def _catch_up(self, view: ScriptView, nodes: dict[int, Node], signals: list[StoredSignal]) -> None:
        context = self.context
        context.recorded_flags = view.info.flags
        if context.shared_draws:
            context.shared_draws.read(nodes.values())
        nodes_by_yield: dict[int, list[Node]] = defaultdict(list)
        for node in nodes.values():
            if node.spec.role in (Role.STEP, Role.ITEM):
                nodes_by_yield[node.spec.yield_number].append(node)
        signals_by_yield: dict[int | None, list[StoredSignal]] = defaultdict(list)
        for signal in signals:
            if signal.seq > self._last_handled.get(signal.name, -1):
                signals_by_yield[signal.yield_number].append(signal)
        with self._running(replaying=True):
            while True:
                for signal in signals_by_yield[context.yield_number]:
                    self._handle_again(signal)
                if context.yield_number >= view.info.yield_number:
                    break
                recorded = nodes_by_yield[context.yield_number + 1]
                self._compare(self._resume(nodes, recorded[0].seq), recorded)
        self._forget_closures(nodes)
        self.decisions = view.info.decisions

    def expect_ending(self, view: ScriptView, nodes: dict[int, Node]) -> None:
        """Replay a closed run from its last yield, and check that the script ends there."""
        with self._running(replaying=True):
            if self._resume(nodes, view.size) is None:
                raise Mismatch(
                    f"After yield {view.info.yield_number} the history ends, but the code now yields "
                    f"{show(self.layout.specs[0])}{self._where()}. Guard the change with version()."
                )

    def decide(self, view: ScriptView, nodes: dict[int, Node], most_signals: int) -> Decision:
        """Handle the signals that came before the awaited step ended, and then resume the script if it has ended."""
        context, awaited = self.context, self.awaited
        ended = nodes[awaited.seq] if awaited and view.info.awaited is not None else None
        handled: list[Handled] = []
        met, ending, specs = None, None, []
        with self._running(replaying=False):
            try:
                for signal in view.signals:
                    later = ended is not None and signal.event > (ended.info.closed_event or 0)
                    if later or len(handled) == most_signals or self._condition_is_met():
                        break
                    if signal.name in context.handlers:
                        handled.append(Handled(signal.name, context.yield_number, self._handle(signal)))
            except handlers.HandlerCrashed as crash:
                handled.append(Handled(signal.name, context.yield_number, crash.reply))
                self.spoiled = True
            except Fail as error:  # The signal stays unconsumed, so that a retry of the run handles it again.
                ending = Ending(failure=Failure.of(error))
            else:
                met = awaited.seq if awaited and self._condition_is_met() else None
                # If the limit on signals was reached, more of them may have come before the outcome.
                if awaited is None or met is not None or (ended and len(handled) < most_signals):
                    ending = self._resume(nodes, view.size)
                    specs = [] if ending else self.layout.specs
                    if not ending and self._condition_is_met() and isinstance(specs[0], ConditionSpec):
                        specs[0].timeout = 0
        self._forget_closures(nodes)
        published, context.published = context.published, {}
        awaiting = None if ending or not self.awaited else self.awaited.seq
        fixes, ending = None, ending or Ending()
        if self.has_uncommitted_fixes():
            fixes, self._fixes = self._fixes, Fixes()
        self.decisions += 1
        return Decision(
            self.decisions - 1,
            view.size,
            context.yield_number,
            specs,
            awaiting,
            met,
            handled,
            tuple(context.handlers),
            {flag: yield_number for flag, yield_number in context.flags.items() if yield_number is not None},
            published,
            context.label,
            ending.result,
            ending.failure,
            ending.next_args,
            fixes,
        )

    def has_uncommitted_fixes(self) -> bool:
        return bool(self._fixes.args or self._fixes.results or self._fixes.signals)

    def drop(self) -> None:
        """Unwind the generator. Whatever its `finally` blocks yield, publish or log goes nowhere."""
        generator = self._generator
        if isinstance(generator, GeneratorType) and generator.gi_suspended:
            with self._running(replaying=True), suppress(_Dropped, Exception, SystemExit):
                for _ in range(MOST_UNWINDS):
                    generator.throw(_Dropped())

    @contextmanager
    def _running(self, replaying: bool) -> Iterator[None]:
        self.context.replaying = self.layout.recorded = replaying
        script, made = running_script.set(self.context), origins.set(self._unused)
        try:
            yield
        finally:
            running_script.reset(script)
            origins.reset(made)

    def _forget_closures(self, nodes: dict[int, Node]) -> None:
        for seq in self.closures.keys() & nodes.keys():
            if nodes[seq].state in FINAL:
                del self.closures[seq]

    def _condition_is_met(self) -> bool:
        step = self.awaited.step if self.awaited else None
        return isinstance(step, Closure) and step.spec.kind is Kind.CONDITION and bool(step.fn())

    def _handle(self, stored: StoredSignal) -> str:
        """Call the signal's handler. Returns the reply for a sender that waits."""
        self._note(stored)
        remedy = "never yielded. A handler cannot run steps: let it set state, and wait with until()."
        payload = partial(self._payload, stored)
        return handlers.handle(self.context, stored.name, payload, partial(self._check_unused, remedy))

    def _handle_again(self, stored: StoredSignal) -> None:
        self._note(stored)
        if not (handlers.is_void(stored) or (stored.name in self._left_out and handlers.is_refused(stored))):
            handlers.handle_again(self.context, stored, partial(self._payload, stored))

    def _note(self, stored: StoredSignal) -> None:
        self._last_handled[stored.name] = stored.seq
        self.context.time = max(self.context.time, stored.at)

    def _payload(self, stored: StoredSignal) -> Any:
        codec = handlers.payload_codec(self.context.handlers[stored.name][0])
        payload, fixed = fixing.load(codec, stored.payload, f"payload of {stored.name!r}")
        if fixed:
            self._fixes.signals.append((stored.name, stored.seq, fixed))
        return payload

    def _check_unused(self, remedy: str, ended: bool = False) -> None:
        self._unused[:] = [origin for origin in self._unused if not origin.used]
        check_all_used([origin for origin in self._unused if ended or origin.life() is None], remedy)

    def _resume(self, nodes: dict[int, Node], first: int) -> Ending | None:
        """Run the script's code up to its next yield, and lay that out from node `first`."""
        ending = None
        try:
            value = self._run_code(nodes)
        except StopIteration as stop:
            if isinstance(stop.value, Step):
                raise mistake(f"{self.script.name} returns {stop.value!r}, which was never yielded.") from None
            ending = Ending(self.script.result.dump(stop.value, f"result of {self.script.name}"))
        except StepFailed as error:
            return Ending(failure=error.failure)
        except Fail as error:
            return Ending(failure=Failure.of(error))
        except ExceptionGroup as group:
            cause = handlers.first_if_all(group, StepFailed, Fail)
            if cause is group:
                raise
            return Ending(failure=cause.failure if isinstance(cause, StepFailed) else Failure.of(cause))
        else:
            try:
                ending = self._lay_out(yielded(value).use(), first)
            except Invalid as error:  # The generator is suspended, so no traceback would lead to its line.
                raise mistake(str(error), self._line()) from None
        self._check_unused("never yielded, so it did not run. Write `yield from` before it.", ending is not None)
        return ending

    def _run_code(self, nodes: dict[int, Node]) -> Any:
        generator, awaited, parameters = self._generator, self.awaited, self.script.parameters
        if generator is None or awaited is None:
            self._fixes.args = fixing.arguments(parameters, self._args, self.context.replaying)
            returned = parameters.call(
                self.script.code(), parameters.load(self._fixes.args or self._args), positional=self._positional
            )
            self._generator = generator = returned if isinstance(returned, Generator) else _no_steps(returned)
            return next(generator)
        if self._condition_is_met():
            return generator.send(True)
        self.context.time = max(self.context.time, nodes[awaited.seq].info.closed_at or 0)
        try:
            result = outcome(awaited, nodes, self._fixes.results)
        except StepFailed as error:
            return generator.throw(error)
        return generator.send(result)

    def _lay_out(self, step: Step[Any], first: int) -> Ending | None:
        if isinstance(step, Continuation):
            if step.spec.action != self.script.name:
                raise DefinitionError(f"continue_as_new() must call {self.script.name}, not {step.spec.action}.")
            return Ending(next_args=step.spec.args)
        after = self.awaited.seq if self.awaited else ROOT
        self.context.yield_number += 1
        self.layout.restart(first, self.context.yield_number)
        self.awaited = self._place(step, after)
        return None

    def _place(self, step: Step[Any], after: int) -> Placed:
        if isinstance(step, Group):
            members = [self._place(member, after) for member in step.members]
            ports = [Port(member.seq, On.ALWAYS) for member in members]
            return Placed(step, self.layout.place(step.spec, ports, None if ports else (after,)), members)
        first = len(self.layout.specs)
        seq = self.layout.place_step(step, (), (after,))
        for offset, one in enumerate([step, *step.items] if isinstance(step, Each) else [step]):
            kind, action = one.spec.kind, one.spec.action
            if kind is Kind.GATE and action in self.context.handlers:
                raise DefinitionError(f"{action!r} has a handler, so it cannot also be waited for. Use until().")
            if offset and kind in (Kind.JOIN, Kind.CONDITION, Kind.START):
                raise DefinitionError("An item of each() must be a single step. Put several in a child workflow.")
            if isinstance(one, Closure) and isinstance(placed := self.layout.specs[first + offset], ClosureSpec):
                self.closures[seq + offset] = one
                placed.queue = self._queue
        return Placed(step, seq, [])

    def _compare(self, ending: Ending | None, recorded: list[Node]) -> None:
        made, stored = [] if ending else self.layout.specs, [node.spec for node in recorded]
        found = difference(made, stored, self.layout.declared)
        if not found and self.closures and (code := mistaken_lambda(made, stored, (f.f_code for f in self._frames()))):
            found = f"the lambda of line {code.co_firstlineno}", "another lambda"
        if found:
            now = f"yields {found[1]}{self._where()}"
            if ending:
                now = f"fails with {ending.failure}" if ending.failure else "ends"
            raise Mismatch(
                f"At yield {recorded[0].spec.yield_number} the history has {found[0]}, but the code now {now}. {REMEDY}"
            )

    def _frames(self) -> Iterator[FrameType]:
        """Yield the frames of the script's own code that are suspended, from the outermost inwards."""
        generator: object = self._generator
        while isinstance(generator, GeneratorType) and (frame := generator.gi_frame):
            if frame.f_code is not Step.__iter__.__code__:
                yield frame
            generator = generator.gi_yieldfrom

    def _line(self) -> tuple[str, int] | None:
        frames = list(self._frames())
        return (frames[-1].f_code.co_filename, frames[-1].f_lineno) if frames else None

    def _where(self) -> str:
        line = self._line()
        return f" ({line[0]}, line {line[1]})" if line else ""


def _no_steps(result: Any) -> Generator[Any, Any, Any]:
    """Stands for a script that returns without a yield."""
    yield from ()
    return result
