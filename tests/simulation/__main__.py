"""python -m tests.simulation --seeds 100000 --jobs 2"""

import argparse
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.world import BrokenPromise, World

CHUNK = 200
MOST_SHOWN = 60


def play(seeds, trace):
    counts, failures = Counter(), []
    for seed in seeds:
        world = World(seed, trace)
        try:
            world.play()
        except BrokenPromise as broken:
            failures.append("".join(traceback.format_exception(broken.__cause__)) if trace else str(broken))
        counts += world.counts
    return counts, failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description="Check the promises under faults.")
    parser.add_argument("--seeds", type=int, default=1000, help="how many")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, help="processes to use")
    parser.add_argument("--trace", action="store_true", help="print each fault, request and event")
    options = parser.parse_args()

    seeds = range(options.first, options.first + options.seeds)
    chunks = [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
    counts, failed, began = Counter(), 0, time.monotonic()
    with ProcessPoolExecutor(options.jobs) as pool:
        for more, failures in (pool.map if options.jobs > 1 else map)(partial(play, trace=options.trace), chunks):
            counts += more
            for failure in failures[: max(MOST_SHOWN - failed, 0)]:
                print(failure, flush=True)
            failed += len(failures)
    for what, count in sorted(counts.items()):
        print(f"{count:>12,}  {what}")
    print(f"{len(seeds):,} seeds in {time.monotonic() - began:.0f} s. {failed:,} broke a promise.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
