"""The checks and figures that end a chaos run or a soak."""

from collections import Counter

from orchestrator.model.events import EventType
from orchestrator.model.state import Status
from tests.faults import checker

MOST_SHOWN = 20
ENGINE_FAULTS = ("could not be committed", "could not be announced", "is set aside", "raised unexpected")


def examine(site, load):
    """Wait for every run, and print the figures. Returns the stored runs, and what is wrong."""
    load.wait_for_the_end()
    starts = checker.handler_starts(site.cluster.ledger)
    real = checker.real_effects(site.cluster.ledger)
    runs = checker.snapshot(site.cluster.database_url)
    failures = Counter(one.event.failure.type for run in runs.values() for one in run.events(EventType.ATTEMPT_FAILED))
    ends = Counter((run.row.workflow, run.row.status) for run in runs.values() if run.row.status is not Status.RESERVED)
    show(
        {
            "runs acknowledged": len(load.runs),
            "signals acknowledged": len(load.signals),
            **{f"{workflow} {status}": count for (workflow, status), count in sorted(ends.items())},
            "handler starts": len(starts),
            "leases lost": failures["WorkerLost"],
        }
    )
    dead = [f"{member.name} ended by itself" for member in site.members if not member.process.running]
    logged = [
        f"{process.log.name}: {line}"
        for process in site.cluster.processes.started
        for line in process.output.splitlines()
        if any(words in line for words in ENGINE_FAULTS)
    ]
    return runs, [*dead, *logged, *load.problems(runs), *checker.problems(runs, starts, real)]


def show(figures):
    for what, figure in figures.items():
        print(f"{figure:>10,}  {what}")


def conclude(problems, otherwise):
    if problems:
        raise SystemExit(f"FAILED, with {len(problems):,} problems:\n" + "\n".join(problems[:MOST_SHOWN]))
    print(f"PASSED: {otherwise}")
