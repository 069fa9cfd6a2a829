"""The whole cluster's metrics, as a collector for prometheus_client. Any process can report them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from orchestrator.client.views.fleet import Fleet
from orchestrator.model.bounds import SECOND
from orchestrator.model.errors import Unavailable
from orchestrator.model.outbox import Cause
from orchestrator.model.state import Status
from orchestrator.runtime.observability.telemetry import BOUNDS, MOST_NAMES, SUM, TASK_OUTCOMES, Metric

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator

PREFIX = "orchestrator_"


class Total(NamedTuple):
    help: str
    label: str | None = None
    outcomes: Sequence[str] = ()


_ENDINGS = [status for status in Status if status not in (Status.RUNNING, Status.RESERVED)]
_COUNTERS = {
    Metric.RUNS_STARTED: Total("Runs that have started.", "workflow"),
    Metric.RUNS_CLOSED: Total("Runs that have closed.", "workflow", _ENDINGS),
    Metric.TASKS: Total("Tasks that were attempted and have ended.", "task", TASK_OUTCOMES),
    Metric.RETRIES: Total("Failed attempts that were given another.", "task"),
    Metric.REAPED: Total("Attempts whose worker stopped renewing its lease."),
}
_HISTOGRAMS = {
    Metric.RUN_DURATION: Total("From a run's start to its close.", "workflow"),
    Metric.TASK_DURATION: Total("From an attempt's claim to its outcome.", "task"),
    Metric.QUEUE_WAIT: Total("From being put on a queue to being claimed.", "queue"),
    Metric.TIMER_LATENESS: Total("From a timer's due time to its firing."),
}

Parts = dict[str, dict[str, int]]
"""One metric's totals, by name and then by outcome or bucket."""


class MetricsCollector(Collector):
    def __init__(self, engine: "Orchestrator") -> None:
        self._engine = engine

    def collect(self) -> list[Family]:
        try:
            families = list(self._read())
        except Unavailable:
            families = []
        return [_gauge("database_up", "Whether the database answered this scrape.", bool(families)), *families]

    def _read(self) -> Iterator[Family]:
        engine, runtime = self._engine, self._engine.runtime
        fleet = engine.fleet()
        with suppress(Unavailable):  # A database that is too busy for a write can still be read.
            runtime.meter.flush()
        store = runtime.store
        stored, unpublished, waiting = store.counters.totals(), store.outbox.count(), store.outbox.counts_by_cause()
        totals: defaultdict[str, Parts] = defaultdict(dict)
        for series, value in sorted(stored.items()):
            totals[series.metric].setdefault(series.name, {})[series.part] = value
        # increase() misses a series' first step unless it has seen a zero before it.
        for known, later in ((Metric.RUNS_STARTED, Metric.RUNS_CLOSED), (Metric.TASKS, Metric.RETRIES)):
            totals[later] = {name: {} for name in totals[known]} | totals[later]
        yield from (_counter(metric, total, totals[metric]) for metric, total in _COUNTERS.items())
        yield from (_histogram(metric, total, totals[metric]) for metric, total in _HISTOGRAMS.items())
        yield _gauge("runs_open", "Runs that have not closed.", engine.count(status=Status.RUNNING))
        yield _gauge("outbox_messages", "Messages that are committed and not yet published.", unpublished)
        yield _of_outbox(waiting)
        yield from _of_fleet(fleet)


def _series(total: Total, parts: Parts) -> Iterator[tuple[list[str], dict[str, int]]]:
    if total.label:
        yield from (([name], values) for name, values in parts.items())
    else:
        yield [], parts.get("", {})


def _counter(metric: Metric, total: Total, parts: Parts) -> Family:
    labels = [label for label in (total.label, "outcome" if total.outcomes else None) if label]
    family = CounterMetricFamily(PREFIX + metric, total.help, labels=labels)
    for names, values in _series(total, parts):
        for outcome in total.outcomes or [""]:
            family.add_metric([*names, outcome.lower()] if outcome else names, values.get(outcome, 0))
    return family


def _histogram(metric: Metric, total: Total, parts: Parts) -> Family:
    family = HistogramMetricFamily(PREFIX + metric, total.help, labels=[total.label] if total.label else [])
    for names, values in _series(total, parts):
        buckets = [(floatToGoString(bound), values.get(str(bound), 0)) for bound in BOUNDS]  # type: ignore[no-untyped-call]
        family.add_metric(names, buckets, values.get(SUM, 0) / SECOND)
    return family


def _gauge(name: str, help: str, value: float) -> Family:
    return GaugeMetricFamily(PREFIX + name, help, value)


def _of_outbox(waiting: dict[str, int]) -> Family:
    family = GaugeMetricFamily(PREFIX + "outbox_waiting", "Messages that could not be published.", labels=["cause"])
    for cause in Cause:
        family.add_metric([cause], waiting.get(cause, 0))
    return family


def _of_fleet(fleet: Fleet) -> Iterator[Family]:
    workers = [worker for worker in fleet.workers if worker.alive]
    yield _gauge("runs_blocked", "Runs that wait for an operator or a deploy.", fleet.blocked_count)
    yield _gauge("runs_in_doubt", "Closed runs with a step that waits to be undone or dismissed.", fleet.in_doubt_count)
    yield _gauge("workers", "Live workers.", len(workers))
    yield _gauge("worker_slots", "Attempts that live workers can run at once.", sum(w.concurrency for w in workers))
    yield _gauge("worker_slots_busy", "Attempts that live workers hold.", sum(w.running for w in workers))
    yield _gauge("reaper_up", "Whether a reaper has swept lately.", bool(fleet.reaper and fleet.reaper.alive))
    depth, oldest, served = (
        GaugeMetricFamily(PREFIX + name, help, labels=["queue"])
        for name, help in (
            ("queue_depth", "Work that is ready and that no worker has taken."),
            ("queue_oldest_wait_seconds", "How long the oldest ready work has waited."),
            ("queue_workers", "Live workers that serve the queue."),
        )
    )
    for queue in sorted(fleet.queues, key=lambda queue: -queue.depth)[:MOST_NAMES]:
        depth.add_metric([queue.name], queue.depth)
        oldest.add_metric([queue.name], queue.oldest_wait_seconds or 0)
        served.add_metric([queue.name], queue.workers)
    yield from (depth, oldest, served)
