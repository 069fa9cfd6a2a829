"""Counts what this process commits, and adds the counts to the totals in SQL every few seconds."""

import threading
from bisect import bisect_right
from collections import Counter, defaultdict
from enum import StrEnum

from orchestrator.model.bounds import SECOND
from orchestrator.model.commits import AttemptEnded, Commit, NodeClaimed, TimerFired
from orchestrator.model.errors import Unavailable
from orchestrator.model.events import Event, EventType
from orchestrator.model.spec import Kind, TaskSpec
from orchestrator.model.state import FINAL, Node, State
from orchestrator.runtime.observability import tracing
from orchestrator.runtime.threads import Threads
from orchestrator.store.store import Store
from orchestrator.store.writes.counters import Series

FLUSH_SECONDS = 5
MOST_NAMES = 200  # A metric has at most this many, and later ones are counted together.
OTHER = "(other)"
SUM = "sum"
BOUNDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600, 86400, float("inf"))
"""Of every histogram's buckets, in seconds."""
TASK_OUTCOMES = (EventType.SUCCEEDED, EventType.FAILED, EventType.SKIPPED, EventType.CANCELED, EventType.BLOCKED)
_COUNTED = frozenset({*TASK_OUTCOMES, EventType.ATTEMPT_FAILED, EventType.RUN_STARTED})


class Metric(StrEnum):
    RUNS_STARTED = "runs_started"
    RUNS_CLOSED = "runs_closed"
    TASKS = "tasks"
    RETRIES = "task_retries"
    REAPED = "leases_reaped"
    RUN_DURATION = "run_duration_seconds"
    TASK_DURATION = "task_duration_seconds"
    QUEUE_WAIT = "queue_wait_seconds"
    TIMER_LATENESS = "timer_lateness_seconds"


# Every step needs these, and looking a member of an enum up is slow.
_QUEUE_WAIT, _TASK_DURATION, _TASKS = Metric.QUEUE_WAIT, Metric.TASK_DURATION, Metric.TASKS
_ATTEMPT_FAILED = EventType.ATTEMPT_FAILED


class Meter:
    def __init__(self, store: Store, threads: Threads) -> None:
        self._store = store
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._times: defaultdict[tuple[str, str], list[int]] = defaultdict(list)  # A flush puts them in buckets.
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        self._counting, self._flushing = threading.Lock(), threading.Lock()
        self._loop = threads.loop("meter", self.flush, FLUSH_SECONDS)
        self._needs_thread = True

    def committed(self, commit: Commit) -> None:
        """This runs on the committer's thread, which every step waits for, so it only appends and adds."""
        with self._counting:
            counts, times = self._counts, self._times
            for changes in commit.changes.values():
                run = changes.run
                for event in changes.events:
                    if event.type not in _COUNTED:
                        continue
                    if event.node is None:
                        counts[Metric.RUNS_STARTED, run.workflow, ""] += event.type is EventType.RUN_STARTED
                    elif event.type is _ATTEMPT_FAILED:
                        self._count_failure(event, run.nodes[event.node])
                    elif event.attempt and type(spec := run.nodes[event.node].spec) is TaskSpec:
                        counts[_TASKS, spec.action, event.type] += 1
            for run in commit.closed:
                counts[Metric.RUNS_CLOSED, run.workflow, run.status] += 1
                times[Metric.RUN_DURATION, run.workflow].append(commit.now - run.started_at)
            for activity in commit.activity:
                if type(activity) is NodeClaimed:
                    times[_QUEUE_WAIT, activity.queue].append(activity.waited)
                elif type(activity) is AttemptEnded:
                    times[_TASK_DURATION, activity.task].append(activity.took)
                elif type(activity) is TimerFired:
                    times[Metric.TIMER_LATENESS, ""].append(activity.late)
        if self._needs_thread:
            self._needs_thread = False
            self._loop.poke()

    def _count_failure(self, event: Event, node: Node) -> None:
        if event.failure and event.failure.type == "WorkerLost":
            self._counts[Metric.REAPED, "", ""] += 1
        if node.spec.kind is Kind.TASK and node.state not in FINAL and node.state is not State.BLOCKED:
            self._counts[Metric.RETRIES, node.spec.action, ""] += 1

    def flush(self) -> None:
        with self._flushing:
            with self._counting:
                counts, times = self._counts, self._times
                self._counts, self._times = Counter(), defaultdict(list)
            for (metric, name), observed in times.items():
                observed.sort()
                counts[metric, name, SUM] += sum(observed[bisect_right(observed, 0) :])  # A clock can step back.
                for bound in BOUNDS:
                    counts[metric, name, str(bound)] += bisect_right(observed, bound * SECOND)
            try:
                if counts:
                    self._add(counts)
            except Unavailable:
                with self._counting:
                    self._counts.update(counts)
                raise

    def _add(self, counts: Counter[tuple[str, str, str]]) -> None:
        with self._store.transaction() as store:
            if any(name not in self._names[metric] for metric, name, _ in counts):
                for series in store.counters.totals():
                    self._names[series.metric].add(series.name)
            amounts: Counter[Series] = Counter()
            for (metric, name, part), amount in counts.items():
                names = self._names[metric]
                if len(names) < MOST_NAMES:
                    names.add(name)
                amounts[Series(metric, name if name in names else OTHER, part)] += amount
            store.counters.add(amounts)

    def close(self) -> None:
        """This is called as the runtime closes, while the database can still be used."""
        self._loop.stop()  # Its last pass flushes.
        tracing.flush()
