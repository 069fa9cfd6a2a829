"""Large payloads: `python -m benchmarks.payloads [--release FOLDER]`. Each rate is the median of the rounds."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.clients import IN_FLIGHT
from benchmarks.cluster import MIB, Cluster, require
from benchmarks.payloads import huge, relay
from orchestrator import seconds

ROOT = Path(__file__).parents[2]
TITLES = {"same": "each step passes it on", "changed": "each step changes it"}

Rates = dict[str, float]


def ours(checkout: Path, size: int, length: float) -> Rates:
    python = sys.executable if checkout == ROOT else checkout / ".venv/bin/python"
    env = {**os.environ, "PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [python, "-P", relay.__file__, str(size), str(length), str(IN_FLIGHT)]
    found: Rates = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)
    return found


def compare(what: str, size: int, name: str, other: Callable[[], Rates], options: argparse.Namespace) -> None:
    """The two take turns, each on fresh servers."""
    rounds = [(ours(ROOT, size, options.seconds), other()) for _ in range(options.rounds)]
    for kind, title in TITLES.items():
        mine, theirs = (median(both[side][kind] for both in rounds) for side in (0, 1))
        print(f"{what}, {title}: {mine:.0f} runs/s, against {theirs:.0f} for {name} ({mine / theirs:.2f}x)")


def restate(options: argparse.Namespace) -> None:
    from benchmarks.payloads.restate_relay import rates

    compare("200 kB", 200_000, "Restate", lambda: rates(200_000, options.seconds, IN_FLIGHT), options)


def release(options: argparse.Namespace) -> None:
    if options.release is None:
        print("To compare 1 MiB runs with a release, give its checkout, with a .venv in it, as --release.")
    else:
        compare("1 MiB", MIB, "that release", lambda: ours(options.release.resolve(), MIB, options.seconds), options)


def memory(_: argparse.Namespace) -> None:
    size = 100_000_000
    with ExitStack() as stack:
        cluster = Cluster(stack, huge.__name__)
        began = time.perf_counter()
        run = cluster.engine.start(huge.huge(size))
        require(run.result(seconds(120)) == "x" * size)
        took, peak = time.perf_counter() - began, cluster.worker_peak_mib() * MIB / 1e6
        require(run.node("length_of", large=False).output == size)
        print(f"A 100 MB result, read by the next step and by the caller: {took:.1f} s. Worker's peak: {peak:.0f} MB")


def main() -> None:
    measures = {measure.__name__: measure for measure in (restate, release, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=measures, default=measures)
    parser.add_argument("--release", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    for name in options.only:
        measures[name](options)


if __name__ == "__main__":
    main()
