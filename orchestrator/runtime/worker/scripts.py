"""Keeps scripts' suspended generators, and replays those that it does not have."""

import threading
import time
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from orchestrator.authoring.definitions import Workflow
from orchestrator.authoring.registry import Registry
from orchestrator.authoring.scripts.matching import Mismatch
from orchestrator.authoring.scripts.replay import Replay
from orchestrator.authoring.scripts.yields import Closure
from orchestrator.coordinator.scripts import SIGNALS_PER_DECISION
from orchestrator.model.commands import Attempt, Outcome, ScriptView, Verdict
from orchestrator.model.errors import Unavailable
from orchestrator.model.failure import Failure
from orchestrator.model.spec import ROOT, ClosureSpec, Kind, StartSpec, TaskSpec
from orchestrator.model.state import Node, NodeInfo, State
from orchestrator.runtime.clock import Clock
from orchestrator.store import loading
from orchestrator.store.connections.database import Database

MOST_KEPT = 1000
IDLE_SECONDS = 30
BUGS = (Exception, SystemExit)
_YIELD_FROM_REMEDIES = {
    "'datetime.timedelta' object is not iterable": "Write `yield days(1)`, or `yield from sleep(days(1))`.",
    "'Task' object is not iterable": "Call the task with its arguments.",
    "'Signal' object is not iterable": "Use its .wait().",
}


class Scripts:
    """A replay is taken out while it is in use, and comes back only if its decision was committed."""

    def __init__(self, database: Database, clock: Clock, registry: Registry) -> None:
        self._database, self._clock, self._registry = database, clock, registry
        self._kept: dict[str, Replay] = {}
        self._lock = threading.Lock()
        self.most_kept = MOST_KEPT

    def decide(self, script: Workflow[..., Any], attempt: Attempt, view: ScriptView) -> tuple[Outcome, Replay | None]:
        replay = None
        try:
            replay, nodes = self._caught_up(script, attempt, view)
            decision = replay.decide(view, nodes, SIGNALS_PER_DECISION)
            self._registry.add(replay.layout.declared)
        except BUGS as error:
            if replay:
                replay.drop()
            return _stuck(error), None
        return Outcome(Verdict.SUCCEEDED, decision=decision), replay

    def closure(self, script: Workflow[..., Any], attempt: Attempt, view: ScriptView) -> Closure[Any] | Outcome:
        kept = self._kept.get(attempt.run_id)
        if kept and (closure := kept.closures.get(attempt.seq)) is not None:
            return closure
        try:
            replay, _ = self._caught_up(script, attempt, view)
        except BUGS as error:
            return _stuck(error)
        closure = replay.closures.get(attempt.seq)
        self._keep(attempt.run_id, replay, least=1)  # unwinding it could change what the closure is about to read
        return Outcome(Verdict.RELEASED) if closure is None else closure

    def decide_ahead(self, attempt: Attempt, view: ScriptView, outcome: Outcome) -> tuple[Outcome, Replay | None]:
        """Tell a waiting script of a success before the commit, so that one transaction holds both."""
        if view.info.awaited != attempt.seq or outcome.verdict is not Verdict.SUCCEEDED or outcome.effects:
            return outcome, None
        if view.info.handles:  # a signal may have come first, and a wrong guess costs a whole replay
            return outcome, None
        replay = self._take(attempt.run_id)
        if replay is None or replay.decisions != view.info.decisions:
            if replay:
                self._keep(attempt.run_id, replay)
            return outcome, None
        try:
            now = self._clock.now()
            spec = (TaskSpec if attempt.kind is Kind.TASK else ClosureSpec)(attempt.node)
            node = Node(attempt.seq, spec, NodeInfo(closed_at=now), State.SUCCEEDED, outcome.output)
            decision = replay.decide(view, {attempt.seq: node}, SIGNALS_PER_DECISION)
            self._registry.add(replay.layout.declared)
        except BUGS:  # it comes up again, and is reported, when the script has its ordinary turn
            replay.drop()
            return outcome, None
        return replace(outcome, decision=decision, at=now), replay

    def settle(self, run_id: str, replay: Replay, decided: bool, ended: bool) -> None:
        if decided:
            replay.committed()
        if decided and not ended and not replay.spoiled:
            self._keep(run_id, replay)
        else:
            replay.drop()

    def _caught_up(
        self, script: Workflow[..., Any], attempt: Attempt, view: ScriptView
    ) -> tuple[Replay, dict[int, Node]]:
        replay = self._take(attempt.run_id)
        if replay and replay.has_uncommitted_fixes() and replay.decisions != view.info.decisions:
            replay.drop()  # Another worker has fixed those values in its own way.
            replay = None
        if replay is None and not view.info.yield_number:
            return Replay(script, attempt.args, attempt.workflow_id, view, attempt.positional), {}
        if replay and replay.decisions == view.info.decisions and view.info.awaited is None:
            return replay, {}
        try:
            with self._database.read() as connection:
                first, yield_number = (replay.layout.first, replay.context.yield_number) if replay else (ROOT, 0)
                nodes = {node.seq: node for node in loading.nodes_between(connection, attempt.run_id, first)}
                behind = replay is None or replay.decisions < view.info.decisions
                signals = loading.handled_signals(connection, attempt.run_id, yield_number) if behind else []
            if replay is None:
                root = nodes[ROOT].spec
                assert isinstance(root, StartSpec)
                replay = Replay(script, root.args, attempt.workflow_id, view, root.positional)
            if behind:
                replay.catch_up(view, nodes, signals)
        except BUGS:
            if replay:
                replay.drop()
            raise
        return replay, nodes

    def _take(self, run_id: str) -> Replay | None:
        with self._lock:
            return self._kept.pop(run_id, None)

    def _keep(self, run_id: str, replay: Replay, least: int = 0) -> None:
        with self._lock:
            dropped = [self._kept.pop(run_id)] if run_id in self._kept else []
            self._kept[run_id] = replay
            replay.kept_at = time.monotonic()
            while len(self._kept) > max(self.most_kept, least):
                dropped.append(self._kept.pop(next(iter(self._kept))))
        for old in dropped:
            old.drop()

    def forget_idle(self) -> None:
        """A script that sleeps, or that has ended on another worker, must not hold memory here."""
        old = time.monotonic() - IDLE_SECONDS
        with self._lock:
            idle = list(takewhile(lambda run_id: self._kept[run_id].kept_at < old, self._kept))
            dropped = [self._kept.pop(run_id) for run_id in idle]
        for replay in dropped:
            replay.drop()

    def close(self) -> None:
        while self._kept:
            self._kept.popitem()[1].drop()


def _stuck(error: BaseException) -> Outcome:
    if isinstance(error, Unavailable):
        return Outcome(Verdict.RELEASED)
    failure = Failure("Mismatch", str(error)) if isinstance(error, Mismatch) else Failure.of(error)
    if isinstance(error, TypeError) and str(error) in _YIELD_FROM_REMEDIES:
        failure = replace(failure, message=f"{error}. {_YIELD_FROM_REMEDIES[str(error)]}")
    return Outcome(Verdict.BLOCKED, failure=failure)
