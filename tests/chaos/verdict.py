"""The checks and figures that end a chaos run or a soak."""

import gc
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import text

from orchestrator.model.events import EventType
from orchestrator.model.state import Status
from tests.chaos import parcels
from tests.chaos.causes import Fault, needless_repeats
from tests.faults import checker
from tests.faults.stored import StoredRun
from tests.support.ledger import Entry

ENGINE_FAULTS = ("could not be committed", "could not be announced", "is set aside", "raised unexpected")
LEFT_IN_THE_SESSION = text(
    "SELECT name || ' = ' || setting FROM pg_settings WHERE source = 'session' "
    # The pooler itself sets these for each client.
    "AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings') "
    # These belong to one transaction, although PostgreSQL goes on naming the session as their source.
    "AND name NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable') "
    "UNION ALL SELECT 'the prepared statement ' || name FROM pg_prepared_statements"
)


@dataclass
class Findings:
    runs: dict[str, StoredRun]
    entries: list[Entry]
    faults: list[Fault]
    problems: dict[str, list[str]]
    """What is wrong, under the name of the check that found it."""


def examine(site, load, faults: list[Fault]) -> Findings:
    """Print the figures, and check everything."""
    gc.disable()  # The millions of objects that follow all stay in use, so collections would only waste time.
    entries = site.cluster.ledger.entries()
    starts, real = checker.handler_starts(entries), checker.real_effects(entries)
    runs = checker.snapshot(site.direct_url, site.keys)
    failures = Counter(one.event.failure.type for run in runs.values() for one in run.events(EventType.ATTEMPT_FAILED))
    ends = Counter((run.row.workflow, run.row.status) for run in runs.values() if run.row.status is not Status.RESERVED)
    show(
        {
            "runs acknowledged": len(load.runs),
            "signals acknowledged": len(load.signals),
            **{f"{workflow} {status}": count for (workflow, status), count in sorted(ends.items())},
            "handler starts": len(starts),
            "of which were repeats": len(starts) - len({(start.run_id, start.seq) for start in starts}),
            "leases lost": failures["WorkerLost"],
        }
    )
    checks = {
        "Processes": (f"{member.name} ended by itself" for member in site.members if not member.process.running),
        "Logs": _logged_faults(site),
        "Pooled sessions": _left_in_sessions(site) if site.pooler else (),
        "Results": load.problems(runs),
        "Repeats": needless_repeats(runs, entries, faults),
        "Promises": checker.problems(runs, starts, real),
        "Large payloads": parcels.problems(site) if site.object_store else (),
    }
    return Findings(runs, entries, faults, {name: list(found) for name, found in checks.items()})


def _logged_faults(site) -> Iterator[str]:
    for process in site.cluster.processes.started:
        for line in process.output.splitlines():
            if any(words in line for words in ENGINE_FAULTS):
                yield f"{process.log.name}: {line}"


def _left_in_sessions(site) -> list[str]:
    """The pooler hands out its idle sessions in rotation, so enough transactions visit them all."""
    with site.application().connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        left = {state for _ in range(100) for state in connection.scalars(LEFT_IN_THE_SESSION)}
    return [f"Other clients of the pooler inherit {state}" for state in sorted(left)]


def show(figures):
    for what, figure in figures.items():
        print(f"{figure:>10,}  {what}")
