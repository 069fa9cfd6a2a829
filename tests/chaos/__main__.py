"""python -m tests.chaos --runs 20000 --broker redis"""

import argparse
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos import verdict
from tests.chaos.havoc import ALLOWANCE_SECONDS, Havoc, restart_times
from tests.chaos.site import BROKERS, running_site


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="Mixed runs while everything breaks.")
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--broker", choices=BROKERS, default="redis", help="embedded is one process on SQLite")
    parser.add_argument("--rate", type=float, default=120, help="the most starts a second")
    parser.add_argument("--lease", type=float, default=5, help="seconds")
    parser.add_argument("--seed", type=int, default=0, help="decides the order of the faults")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with running_site(options.broker, options.lease) as site:
        from tests.chaos.load import Load

        load, havoc, began = Load(site.cluster), Havoc(site, options.lease, options.seed), time.monotonic()
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(load.send, options.runs, options.rate), pool.submit(havoc.wreak, load.stop)]
            for job in jobs:
                job.add_done_callback(lambda _: load.stop.set())
            try:
                for job in jobs:
                    job.result()
            finally:
                load.stop.set()
        verdict.show({"seconds of faults": round(time.monotonic() - began), **dict(sorted(havoc.counts.items()))})
        runs, problems = verdict.examine(site, load)
        timed, others = (list(restart_times(runs, kills)) for kills in (havoc.timed_kills, havoc.other_kills))
        for times, when in ((timed, "alone"), (others, "among other faults")):
            if times:
                print(f"{max(times):>10.1f}  s at worst from a kill {when} to the restart of its {len(times)} tasks")
        if not timed:
            print("No timed kill found work in flight, so the time to restart was not checked. Ask for more runs.")
        elif max(timed) > options.lease + ALLOWANCE_SECONDS:
            problems.append(f"Work took more than the lease of {options.lease:g} s plus {ALLOWANCE_SECONDS} to restart")
        verdict.conclude(problems, "nothing was lost, recorded twice or stuck, and the money adds up.")


if __name__ == "__main__":
    main()
