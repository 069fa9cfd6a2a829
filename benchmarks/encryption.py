"""What encryption costs on small payloads: `python -m benchmarks.encryption`.

Two clusters, each of PostgreSQL, Redis, a worker and a beat. One has a key. Their rounds alternate, so that a drift in
the machine's speed hits both.
"""

import argparse
import base64
import gc
import os
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from benchmarks.cluster import Cluster, require
from orchestrator import Node, Start, Step, Steps, graph, script, seconds, task

MODULE = "benchmarks.encryption"
PATIENCE = seconds(600)
Order = dict[str, Any]


@task
def advance(order: Order) -> Order:
    return {**order, "steps": order["steps"] + 1}


@graph
def chain(start: Start, order: Order, steps: int) -> Node[Order]:
    node = start.then(advance(order))
    for _ in range(steps - 1):
        node = node.then(advance(node.out))
    return node


@script
def loop(order: Order, steps: int) -> Steps[Order]:
    for _ in range(steps):
        order = yield from advance(order)
    return order


WORK: dict[str, tuple[Callable[[Order, int], Step[Order]], int]] = {
    "3-step graphs": (chain, 3),
    "10-step graphs": (chain, 10),
    "10-step scripts": (loop, 10),
}


def order_of(number: int) -> Order:
    """It is about 100 bytes of JSON."""
    return {"id": number, "email": f"customer{number}@example.com", "address": "12 Station Road, Leeds", "steps": 0}


def one_round(cluster: Cluster, name: str, total: int) -> tuple[float, float]:
    """Returns the steps a second, and the microseconds of CPU that the cluster and this client spent on each."""
    workflow, steps = WORK[name]
    count = total // steps
    gc.collect()  # Both clusters' clients are in this process, and neither is to pay for the other's garbage.
    cpu, began = sum(cluster.cpu_seconds().values()) + time.process_time(), time.perf_counter()
    runs = cluster.engine.start_many(workflow(order_of(number), steps) for number in range(count))
    results = [run.result(PATIENCE) for run in runs]
    took = time.perf_counter() - began
    cpu = sum(cluster.cpu_seconds().values()) + time.process_time() - cpu
    require(results == [{**order_of(number), "steps": steps} for number in range(count)])
    return count * steps / took, cpu / (count * steps) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--steps", type=int, default=3000, help="steps in a round")
    parser.add_argument("--rounds", type=int, default=21, help="rounds of each kind of work on each cluster")
    options = parser.parse_args()
    with ExitStack() as stack:
        clear = Cluster(stack, MODULE)
        with patch.dict(os.environ, ORCHESTRATOR_ENCRYPTION_KEYS=base64.urlsafe_b64encode(os.urandom(32)).decode()):
            sealed = Cluster(stack, MODULE)
        for name in WORK:
            rounds: dict[Cluster, list[tuple[float, float]]] = {clear: [], sealed: []}
            for number in range(options.rounds + 1):
                for cluster in (sealed, clear) if number % 2 else (clear, sealed):
                    rounds[cluster].append(one_round(cluster, name, options.steps))
            # The first round only warms the cluster up.
            (rate, cpu), (sealed_rate, sealed_cpu) = (
                map(statistics.median, zip(*figures[1:], strict=True)) for figures in rounds.values()
            )
            # Each round is compared with the one beside it, which the same drift has hit.
            pairs = list(zip(*rounds.values(), strict=True))[1:]
            slower, dearer = (statistics.median(two[i] / one[i] for one, two in pairs) - 1 for i in (0, 1))
            print(
                f"{name}: {rate:,.0f} steps/s in clear, {sealed_rate:,.0f} encrypted ({slower:+.1%}). "
                f"CPU a step: {cpu:.0f} us and {sealed_cpu:.0f} us ({dearer:+.1%})"
            )
        [key] = sealed.engine.encryption.keys()
        require(key.in_use and not clear.engine.encryption.keys(), "the key was not used as it should have been")


if __name__ == "__main__":
    main()
