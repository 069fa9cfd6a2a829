"""python -m tests.chaos.soak --minutes 20"""

import argparse
import math
import signal
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import mean, median

import httpx
import psutil

from tests.chaos import verdict
from tests.chaos.site import BROKERS, running_site
from tests.support.insides import tables
from tests.support.ports import free_port

PERIODS = 5  # the first is for caches and pools to fill, and the last is compared with the second
SAMPLES_PER_PERIOD = 12
GROWTH = 0.1
SLACK = {"MB": 2, "connections": 2, "files": 2, "threads": 2}
THROUGHPUT = ("all", "runs/s")


def measure(process: psutil.Process):
    return {
        "MB": process.memory_info().rss / 2**20,
        "connections": len(process.net_connections()),
        "files": process.num_fds(),
        "threads": process.num_threads(),
    }


def processes_of(site):
    for member in site.members:
        parent = psutil.Process(member.process.pid)
        yield member.name, parent
        for number, child in enumerate(sorted(parent.children(), key=lambda child: child.pid), 1):
            yield f"{member.name} child {number}", child


def watch(site, load, http, seconds):
    """For each process and quantity, its samples in each period."""
    series = defaultdict(lambda: [[] for _ in range(PERIODS)])
    closed, at = 0, time.monotonic()
    for sample in range(PERIODS * SAMPLES_PER_PERIOD):
        period, due = sample // SAMPLES_PER_PERIOD, at + seconds / PERIODS / SAMPLES_PER_PERIOD
        while not load.stop.wait(0.2) and time.monotonic() < due:
            for path in ("/health", "/metrics", "/workflows?limit=20"):
                http.get(path)
        for name, process in processes_of(site):
            with suppress(psutil.NoSuchProcess):
                for quantity, value in measure(process).items():
                    series[name, quantity][period].append(value)
        before, then = closed, at
        closed, at = load.count(tables.runs, tables.runs.c.closed_at.is_not(None)), time.monotonic()
        series[THROUGHPUT][period].append((closed - before) / (at - then))
    return series


def trends(series):
    """Prints a table, and yields each figure that is not flat."""
    print(f"{'':40}" + "".join(f"{f'period {number + 1}':>10}" for number in range(PERIODS)))
    for (name, quantity), periods in sorted(series.items()):
        figures = [(median if quantity in SLACK else mean)(samples or [0]) for samples in periods]
        print(f"{name:28}{quantity:12}" + "".join(f"{figure:10.1f}" for figure in figures))
        early, late = figures[1], figures[-1]
        if late > early * (1 + GROWTH) + SLACK[quantity] if quantity in SLACK else late < early * (1 - GROWTH):
            yield f"{name}: {quantity} went from {early:.1f} to {late:.1f}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.soak", description="A steady load for a long time.")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--broker", choices=BROKERS, default="redis", help="embedded is one process on SQLite")
    parser.add_argument("--rate", type=float, default=40, help="starts a second")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with running_site(options.broker, lease=15) as site, ThreadPoolExecutor() as pool:
        from tests.chaos import report
        from tests.chaos.load import ORDINARY, Load

        load, port = Load(site, ORDINARY), free_port()
        site.add("web", "--port", port)
        site.members[-1].wait_until_ready()
        sending = pool.submit(load.send, math.inf, options.rate)
        sending.add_done_callback(lambda _: load.stop.set())
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http:
                series = watch(site, load, http, options.minutes * 60)
        finally:
            load.stop.set()
        sending.result()
        not_flat = list(trends(series))
        load.wait_for_the_end()
        findings = verdict.examine(site, load, faults=[])
        findings.problems["Trends"] = not_flat
        report.conclude(site, findings, "memory, connections, files, threads and throughput are flat.")


if __name__ == "__main__":
    main()
