"""Drives a script's generator: through its recorded history first, and then on to its next decision."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from orchestrator.authoring.definitions import Workflow
from orchestrator.authoring.layout import Layout
from orchestrator.authoring.pending import Port, mistake
from orchestrator.authoring.scripting import (
    Closure,
    Continuation,
    Group,
    ScriptContext,
    Winner,
    running_script,
    yielded,
)
from orchestrator.authoring.signals import Update
from orchestrator.authoring.steps import Collected, Each, Origin, Problem, Step, check_all_used, origins
from orchestrator.model import documents
from orchestrator.model.commands import Decision, Handled, ScriptView
from orchestrator.model.errors import (
    Fail,
    Invalid,
    OrchestratorError,
    Refused,
    SignalTimeout,
    StepFailed,
    StepSkipped,
)
from orchestrator.model.failure import Failure, storable
from orchestrator.model.spec import ROOT, Join, Kind, On, Role, Spec
from orchestrator.model.state import FINAL, Node, State, StoredSignal


class Mismatch(OrchestratorError):
    """The script's code no longer does what its history recorded."""


@dataclass(slots=True)
class Placed:
    step: Step[Any]
    seq: int
    members: list["Placed"]


@dataclass(frozen=True)
class Ending:
    result: str | None = None
    failure: Failure | None = None
    next_args: str | None = None


class Replay:
    def __init__(self, script: Workflow[..., Any], args: str, workflow_id: str, view: ScriptView) -> None:
        self.script, self._args, self._queue = script, args, view.queue
        self._unused: list[Origin] = []
        self.context = ScriptContext(workflow_id, view.seed, view.started_at)
        self.layout = Layout()
        self.decisions = 0
        self.closures: dict[int, Closure[Any]] = {}
        self.awaited: Placed | None = None
        self._generator: Generator[Any, Any, Any] | None = None
        self._heard: dict[str, int] = {}  # the number of the last signal of each name that a handler got

    def catch_up(self, view: ScriptView, nodes: dict[int, Node], signals: list[StoredSignal]) -> None:
        """Replay to the run's recorded yield. Needs the nodes and handled signals from this one's yield on."""
        context = self.context
        context.recorded_flags = view.tally.flags
        turns: dict[int, list[Node]] = defaultdict(list)
        for node in nodes.values():
            if node.spec.role is Role.STEP or (node.spec.role is Role.ITEM and _known_item(nodes, node)):
                turns[node.spec.turn].append(node)
        heard: dict[int | None, list[StoredSignal]] = defaultdict(list)
        for signal in signals:
            if signal.seq > self._heard.get(signal.name, -1):
                heard[signal.turn].append(signal)
        with self._running(replaying=True):
            while True:
                for signal in heard[context.turn]:
                    self._hear(signal)
                if context.turn >= view.tally.turn:
                    break
                recorded = turns[context.turn + 1]
                self._compare(self._resume(nodes, recorded[0].seq), recorded)
        for seq in [seq for seq in self.closures if seq in nodes and nodes[seq].state in FINAL]:
            del self.closures[seq]
        self.decisions = view.tally.decisions

    def expect_ending(self, view: ScriptView, nodes: dict[int, Node]) -> None:
        """Replay the last stretch of a script that has returned."""
        with self._running(replaying=True):
            if self._resume(nodes, view.size) is None:
                raise Mismatch(
                    f"After yield {view.tally.turn} the history ends, but the code now yields "
                    f"{_show(self.layout.specs[0])}. Guard the change with version()."
                )

    def decide(self, view: ScriptView, nodes: dict[int, Node]) -> Decision:
        """Give the script its news: signals that came first, and then the outcome that it waits for."""
        context, awaited = self.context, self.awaited
        node = nodes[awaited.seq] if awaited else None
        handled, ending, specs = [], None, []
        with self._running(replaying=False):
            for signal in view.signals:
                if self._holds() or (node and node.state in FINAL and signal.event > (node.tally.closed_event or 0)):
                    break
                if signal.name in context.handlers:
                    handled.append(Handled(signal.name, context.turn, self._hear(signal)))
            met = awaited.seq if awaited and self._holds() else None
            if node is None or node.state in FINAL or met is not None:
                ending = self._resume(nodes, view.size)
                specs = [] if ending else self.layout.specs
                if not ending and self._holds():
                    specs[0].timeout = 0
        published, context.published = context.published, {}
        self.decisions += 1
        return Decision(
            self.decisions - 1,
            view.size,
            context.turn,
            specs,
            None if ending or not self.awaited else self.awaited.seq,
            met,
            handled,
            tuple(context.handlers),
            {flag: turn for flag, turn in context.flags.items() if turn is not None},
            published,
            context.label,
            *((ending.result, ending.failure, ending.next_args) if ending else ()),
        )

    def committed(self) -> None:
        lines, self.context.unlogged = self.context.unlogged, []
        for log in lines:
            log()

    def drop(self) -> None:
        """Close the generator. Whatever its `finally` blocks yield, publish or log goes nowhere."""
        with self._running(replaying=True):
            for _ in range(100 if self._generator else 0):
                with suppress(Exception):
                    self._generator.close()  # type: ignore[union-attr]
                    break

    @contextmanager
    def _running(self, replaying: bool) -> Iterator[None]:
        self.context.replaying = replaying
        token = running_script.set(self.context)
        try:
            yield
        finally:
            running_script.reset(token)

    def _holds(self) -> bool:
        step = self.awaited.step if self.awaited else None
        return isinstance(step, Closure) and step.spec.kind is Kind.CONDITION and bool(step.fn())

    def _hear(self, stored: StoredSignal) -> str | None:
        context = self.context
        if stored.name not in context.handlers:
            raise Mismatch(f"At yield {context.turn} the history handles {stored.name!r}, but the code has no handler.")
        self._heard[stored.name] = stored.seq
        context.time = max(context.time, stored.at)
        signal, handler = context.handlers[stored.name]
        codec = signal.signal.codec if isinstance(signal, Update) else signal.codec
        try:
            payload = codec.load(stored.payload, f"payload of {stored.name!r}")
        except Invalid as error:  # a sender's mistake must not block the run
            context.log.warning("Ignored a signal. %s", error)
            return documents.dump({"refusal": str(error)})
        if not isinstance(signal, Update):
            handler(payload)
            return None
        try:
            return documents.record([("value", signal.reply.dump(handler(payload), "reply"))])
        except (Refused, Fail) as refusal:
            return documents.dump({"refusal": storable(str(refusal))})

    def _resume(self, nodes: dict[int, Node], first: int) -> Ending | None:
        """Run the script's code up to its next yield, and lay that out from node `first`."""
        made: list[Origin] = []
        token = origins.set(made)
        try:
            ending, step = self._run_code(nodes)
        finally:
            origins.reset(token)
        self._unused = [origin for origin in (*self._unused, *made) if not origin.used]
        if self._unused and not (ending and ending.failure):
            lost = [origin for origin in self._unused if ending or origin.life() is None]
            check_all_used(lost, "never yielded, so it did not run. Write `yield from` before it.")
        if step is None:
            return ending
        after = self.awaited.seq if self.awaited else ROOT
        self.context.turn += 1
        self.layout.restart(first, self.context.turn)
        self.awaited = self._place(step, after)
        return None

    def _run_code(self, nodes: dict[int, Node]) -> tuple[Ending | None, Step[Any] | None]:
        script = self.script
        try:
            if self._generator is None or self.awaited is None:
                self._generator = script.parameters.call(script.code(), script.parameters.load(self._args))
                assert self._generator
                value = next(self._generator)
            else:
                value = self._answer(self._generator, self.awaited, nodes)
        except StopIteration as stop:
            return Ending(script.result.dump(stop.value, f"result of {script.name}")), None
        except StepFailed as error:
            return Ending(failure=error.failure), None
        except Fail as error:
            return Ending(failure=Failure.of(error)), None
        step = yielded(value).use()
        if not isinstance(step, Continuation):
            return None, step
        if step.spec.action != script.name:
            raise mistake(f"continue_as_new() must call {script.name} itself, not {step.spec.action}.")
        return Ending(next_args=step.spec.args), None

    def _answer(self, generator: Generator[Any, Any, Any], awaited: Placed, nodes: dict[int, Node]) -> Any:
        if self._holds():
            return generator.send(True)
        self.context.time = max(self.context.time, nodes[awaited.seq].tally.closed_at or 0)
        try:
            result = _outcome(awaited, nodes)
        except StepFailed as error:
            return generator.throw(error)
        return generator.send(result)

    def _place(self, step: Step[Any], after: int) -> Placed:
        if not isinstance(step, Group):
            if step.spec.kind is Kind.GATE and step.spec.action in self.context.handlers:
                raise mistake(f"{step.spec.action!r} has a handler, so it cannot also be waited for. Use until().")
            first = len(self.layout.specs)
            seq = self.layout.place_step(step, (), (after,))
            for offset, one in enumerate([step, *step.items] if isinstance(step, Each) else [step]):
                if isinstance(one, Closure) and one.spec.kind is Kind.CLOSURE:
                    self.closures[seq + offset] = one
                    self.layout.specs[first + offset].queue = self._queue
            return Placed(step, seq, [])
        members = [self._place(member, after) for member in step.members]
        ports = [Port(member.seq, On.ALWAYS) for member in members]
        return Placed(step, self.layout.place(step.spec, ports, None if ports else (after,)), members)

    def _compare(self, ending: Ending | None, recorded: list[Node]) -> None:
        made = [] if ending else self.layout.specs
        for index in range(max(len(made), len(recorded))):
            new = made[index] if index < len(made) else None
            old = recorded[index].spec if index < len(recorded) else None
            if new is None or old is None or not self._same(new, old):
                turn = recorded[0].spec.turn
                raise Mismatch(
                    f"At yield {turn} the history has {_show(old, 'no more steps')}, but the code now "
                    f"{'ends' if ending else 'yields ' + _show(new, 'no more steps')}. Put the old code back, "
                    "guard the change with version(), or reset the run."
                )

    def _same(self, new: Spec, old: Spec) -> bool:
        if (new.kind, new.action, new.detached) != (old.kind, old.action, old.detached):
            return False
        if documents.same(new.args, old.args):
            return True
        # A set is stored in an order that differs from process to process.
        load: Callable[[str], object] | None = next(
            (declared.parameters.load for declared in self.layout.declared if declared.name == new.action),
            None,
        )
        with suppress(Invalid):
            return load is not None and load(new.args) == load(old.args)
        return False


def _known_item(nodes: dict[int, Node], item: Node) -> bool:
    owner = nodes.get(item.spec.owner or ROOT)
    return owner is not None and owner.spec.item is None


def _show(spec: Spec | None, otherwise: str = "no more steps") -> str:
    if spec is None:
        return otherwise
    return f"{spec.kind} {spec.action}({'' if spec.args == '{}' else spec.args[:200]})".replace(" ()", "")


def _outcome(placed: Placed, nodes: dict[int, Node]) -> Any:
    step, node = placed.step, nodes[placed.seq]
    if isinstance(step, Group):
        if step.spec.join is Join.ANY:
            index = [member.seq for member in placed.members].index(node.tally.taken or 0)
            return Winner(index, _outcome(placed.members[index], nodes))
        results = [_outcome(member, nodes) for member in placed.members]
        return tuple(results) if step.codec.annotation is tuple else results
    if step.spec.kind is Kind.CONDITION:
        return False
    name = node.spec.name
    if node.state is State.FAILED and node.tally.failure:
        raise StepFailed(node.tally.failure)
    if node.state is not State.SUCCEEDED:
        raise StepSkipped(Failure("Skipped", "The step was skipped.", node=name))
    if node.tally.timed_out:
        raise SignalTimeout(Failure("SignalTimeout", f"No {node.spec.action!r} signal came in time.", node=name))
    if isinstance(step, Each) and node.output is None:
        return [_item(step, item, nodes[node.seq + 1 + i]) for i, item in enumerate(step.items)]
    try:
        return step.codec.load(node.output or "null", f"result of {name}")
    except Invalid as error:
        if step.spec.kind is not Kind.GATE:
            raise
        raise StepFailed(Failure("Invalid", str(error), node=name)) from None


def _item(mapped: Step[Any], step: Step[Any], node: Node) -> Any:
    value = None if node.output is None else step.codec.load(node.output, f"result of {node.spec.name}")
    if not mapped.spec.collect:
        return value
    failure = node.tally.failure
    return Collected(value, Problem(failure.type, failure.message, failure.node) if failure else None)
