"""python -m tests.chaos --runs 20000 --broker redis [--pooled] [--sealed]"""

import argparse
import signal
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.chaos import verdict
from tests.chaos.site import BROKERS, running_site


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="Mixed runs while everything breaks.")
    parser.add_argument("--runs", type=int, default=20_000, help="more are started until every fault has been dealt")
    parser.add_argument("--broker", choices=BROKERS, default="redis", help="embedded is one process on SQLite")
    parser.add_argument("--pooled", action="store_true", help="reach PostgreSQL through PgBouncer in transaction mode")
    parser.add_argument("--sealed", action="store_true", help="encrypt, and add large payloads in an object store")
    parser.add_argument("--rate", type=float, default=130, help="the most starts a second")
    parser.add_argument("--chains", type=int, default=24, help="how many cheap runs go with each 12 of the other kinds")
    parser.add_argument("--lease", type=float, default=5, help="seconds")
    parser.add_argument("--burst", type=int, default=6, help="how many faults overlap")
    parser.add_argument("--seed", type=int, default=0, help="decides the order of the faults")
    parser.add_argument("--untimed", action="store_true", help="set no limit on the time to restart after a kill")
    options = parser.parse_args()
    if options.pooled and options.broker == "embedded":
        parser.error("--pooled needs PostgreSQL, so choose another --broker")
    return options


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with running_site(options.broker, options.lease, options.pooled, proxied=True, sealed=options.sealed) as site:
        from tests.chaos import report
        from tests.chaos.havoc import Havoc
        from tests.chaos.load import EVERY_KIND, Load

        mix = EVERY_KIND | {"parcel": 1} if options.sealed else EVERY_KIND
        load, began = Load(site, mix, options.chains), time.monotonic()
        havoc = Havoc(site, load, options.lease, options.burst, options.seed)
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(load.send, options.runs, options.rate, havoc.has_dealt_every_kind)
            jobs = [sending, pool.submit(havoc.wreak)]
            for job in jobs:
                job.add_done_callback(lambda _: load.stop.set())
            try:
                errors = [error for job in jobs if (error := job.exception())]
            finally:
                load.stop.set()
        for error in errors:
            traceback.print_exception(error)
            report.dump_stacks(site)
        counts = Counter(fault.name for fault in havoc.faults)
        verdict.show({"seconds of faults": round(time.monotonic() - began), **dict(sorted(counts.items()))})
        if not errors:  # Whatever stopped the run has had its time already.
            load.wait_for_the_end()
        findings = verdict.examine(site, load, havoc.faults)
        findings.problems["The run stopped early"] = [f"{type(error).__name__}: {error}" for error in errors]
        slow = slow_restarts(findings.runs, havoc, options.lease)
        findings.problems["Restarts"] = [] if options.untimed else slow
        verdict.show({"seconds in all": round(time.monotonic() - began)})
        report.conclude(site, findings, "nothing was lost, stuck or repeated without a cause, and the money adds up.")


def slow_restarts(runs, havoc, lease):
    """Prints how long work took to start again after kills, and returns the cases that took too long."""
    from tests.chaos.havoc import ALLOWANCE_SECONDS, restart_times

    timed, others = (list(restart_times(runs, kills)) for kills in (havoc.timed_kills, havoc.other_kills))
    for times, when in ((timed, "alone"), (others, "among other faults")):
        if times:
            worst = max(seconds for seconds, _ in times)
            print(f"{worst:>10.1f}  s at worst from a kill {when} to the restart of its {len(times)} tasks")
    if not timed:
        print("No timed kill found work in flight, so the time to restart was not checked. Ask for more runs.")
    return [
        f"{run.row.workflow_id} ({run.row.id}): a task took {seconds:.1f} s to restart, with a lease of {lease:g} s"
        for seconds, run in timed
        if seconds > lease + ALLOWANCE_SECONDS
    ]


if __name__ == "__main__":
    main()
