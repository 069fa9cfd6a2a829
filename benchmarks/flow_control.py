"""What waiting work costs: `python -m benchmarks.flow_control`.

Two clusters, each of PostgreSQL, Redis, a worker and a beat. One stays bare. The other gets sleeping runs, and then
a hot key, schedules and an archive. Their rounds alternate, so that a drift in the machine's speed hits both.
"""

import argparse
import statistics
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from benchmarks.cluster import Cluster as PlainCluster
from benchmarks.cluster import require
from orchestrator import Limit, Node, Rate, Start, Status, days, each, graph, hours, seconds, sleep, task
from orchestrator.authoring.steps import Step
from orchestrator.model.state import SLOT_WAITLIST
from orchestrator.store import due_work

MODULE = "benchmarks.flow_control"
PATIENCE = seconds(600)
CHUNK = 1000


@task
def increment(value: int) -> int:
    return value + 1


@task(limit=Limit(1, key="{key}"))
def keyed(key: str, value: int) -> int:
    if key == "hot":
        threading.Event().wait()
    return value


@task(rate=Rate(1, per=hours(1)))
def paced() -> None:
    pass


@graph
def plain(start: Start, value: int) -> Node[int]:
    first = start.then(increment(value))
    second = first.then(increment(first.out))
    return second.then(increment(second.out))


@graph
def on_key(start: Start, key: str, count: int) -> Node[list[int]]:
    return start.then(each(range(count), lambda value: keyed(key, value)))


@graph
def under_rate(start: Start) -> None:
    start.then(paced())


@graph
def sleeper(start: Start) -> None:
    start.then(sleep(days(30)))


class Cluster(PlainCluster):
    def start_all(self, calls: Iterable[Step[object]], at_once: int = CHUNK) -> None:
        steps = list(calls)
        for first in range(0, len(steps), at_once):
            self.engine.start_many(steps[first : first + at_once])

    def runs_per_second(self, count: int) -> float:
        began = time.perf_counter()
        results = [run.result(PATIENCE) for run in self.engine.start_many(plain(value) for value in range(count))]
        took = time.perf_counter() - began
        require(results == list(range(3, count + 3)), "a run gave a wrong result")
        return count / took

    def cold_key_ms(self) -> float:
        began = time.perf_counter()
        require(self.engine.start(on_key("cold", 1)).result(PATIENCE) == [0], "a run gave a wrong result")
        return (time.perf_counter() - began) * 1000


def alternate(clusters: list[Cluster], rounds: int, measure: Callable[[Cluster], float]) -> list[float]:
    """The median for each cluster."""
    figures: dict[Cluster, list[float]] = {cluster: [] for cluster in clusters}
    for number in range(rounds):
        for cluster in reversed(clusters) if number % 2 else clusters:
            figures[cluster].append(measure(cluster))
    return [statistics.median(figures[cluster]) for cluster in clusters]


def sleeping(bare: Cluster, loaded: Cluster, options: argparse.Namespace) -> None:
    before = loaded.worker_mib()
    loaded.start_all(sleeper() for _ in range(options.sleeping))
    require(loaded.engine.counts_by_status()[Status.RUNNING] == options.sleeping, "not every run is asleep")
    time.sleep(options.settle)
    first, began = [cluster.cpu_seconds() for cluster in (bare, loaded)], time.perf_counter()
    time.sleep(options.idle)
    last, took = [cluster.cpu_seconds() for cluster in (bare, loaded)], time.perf_counter() - began
    print(
        f"Worker memory: {before:.1f} MiB, then {loaded.worker_mib():.1f} MiB with {options.sleeping:,} sleeping runs"
    )
    for label, earlier, later in zip(
        ("no sleeping run", f"{options.sleeping:,} sleeping runs"), first, last, strict=True
    ):
        used = {name: 100 * (later[name] - earlier[name]) / took for name in later}
        parts = ", ".join(f"{name} {share:.2f}" for name, share in used.items())
        print(f"Idle CPU with {label}: {sum(used.values()):.2f}% of a core ({parts})")


def hot_key(bare: Cluster, loaded: Cluster, options: argparse.Namespace) -> None:
    tasks = options.waiting + 1  # one of them holds the slot
    loaded.start_all((on_key("hot", min(CHUNK, tasks - first)) for first in range(0, tasks, CHUNK)), at_once=1)
    with loaded.engine.runtime.store.database.read() as connection:
        line = due_work.due(connection, f"{SLOT_WAITLIST}task:keyed/hot", 2**62, tasks)
    require(len(line) == options.waiting, f"{len(line):,} tasks are in line")
    time.sleep(options.settle)
    idle, beside = alternate([bare, loaded], options.samples, Cluster.cold_key_ms)
    print(f"A task on another key, p50: {idle:.1f} ms idle, {beside:.1f} ms beside {len(line):,} waiting", end="")
    print(f" ({beside / idle:.2f}x)")


def bystanders(bare: Cluster, loaded: Cluster, options: argparse.Namespace) -> None:
    loaded.start_all(under_rate() for _ in range(options.schedules))
    for number in range(options.schedules):
        loaded.engine.schedules.create(f"schedule {number}", plain(number), cron="0 0 1 1 *")
    require(loaded.engine.retention.archive(seconds(0)).runs >= options.runs, "nothing was archived")
    time.sleep(options.settle)
    before = [sum(cluster.cpu_seconds().values()) for cluster in (bare, loaded)]
    without, beside = alternate([bare, loaded], options.rounds, lambda cluster: cluster.runs_per_second(options.runs))
    print(f"Plain 3-step runs/s: {without:,.0f} alone, {beside:,.0f} beside all of it ({beside / without - 1:+.1%})")
    # Single rounds vary by far more than the difference that is looked for. CPU time does not.
    alone, among = (
        (sum(cluster.cpu_seconds().values()) - earlier) / (options.rounds * options.runs) * 1e6
        for cluster, earlier in zip((bare, loaded), before, strict=True)
    )
    print(f"Cluster CPU a run: {alone:.0f} us alone, {among:.0f} us beside all of it ({among / alone - 1:+.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--waiting", type=int, default=100_000, help="tasks in line for one key")
    parser.add_argument("--sleeping", type=int, default=100_000, help="sleeping runs")
    parser.add_argument("--schedules", type=int, default=1000, help="schedules, and runs that wait under a rate")
    parser.add_argument("--runs", type=int, default=2000, help="plain runs in a round")
    parser.add_argument("--rounds", type=int, default=25, help="rounds of plain runs on each cluster")
    parser.add_argument("--samples", type=int, default=200, help="latencies on each cluster")
    parser.add_argument("--idle", type=float, default=20, help="seconds over which idle CPU is measured")
    parser.add_argument("--settle", type=float, default=5, help="seconds to wait after loading")
    options = parser.parse_args()
    with ExitStack() as stack:
        bare, loaded = Cluster(stack, MODULE), Cluster(stack, MODULE)
        for cluster in (bare, loaded):
            cluster.runs_per_second(options.runs)
        for measure in (sleeping, hot_key, bystanders):
            measure(bare, loaded, options)


if __name__ == "__main__":
    main()
