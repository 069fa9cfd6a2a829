"""Says how a chaos run or a soak ended. After a failure, it leaves what is needed to find the cause."""

import os
import re
import shutil
import time
from contextlib import suppress
from datetime import datetime

from orchestrator.model.bounds import SECOND
from tests.chaos.flows import DUMP_STACKS
from tests.chaos.site import Site
from tests.chaos.verdict import Findings
from tests.faults.stored import StoredRun

MOST_SHOWN = 5
RUN_ID = re.compile(r"\(([0-9a-f-]{36})\)")


def dump_stacks(site: Site) -> None:
    """Make each worker write the stacks of its threads to its log."""
    for member in site.workers:
        with suppress(ProcessLookupError):
            os.killpg(member.process.pid, DUMP_STACKS)
    time.sleep(0.5)  # They write from a signal handler, which does not wait for the interpreter.


def conclude(site: Site, findings: Findings, otherwise: str) -> None:
    failed = {check: problems for check, problems in findings.problems.items() if problems}
    if not failed:
        print(f"PASSED: {otherwise}")
        return
    dump_stacks(site)
    for server in site.servers:
        shutil.copy(server.process.log, site.directory)
    lives = [f"{life.pid} is {member.name}, in {life.log.name}" for member in site.members for life in member.lives]
    faults = [f"{_clock(one.began)} to {_clock(one.ended)}  {one.name} ({one.target})" for one in findings.faults]
    stories = {}
    for check, problems in failed.items():
        print(f"\n{check}: {len(problems):,} problems", *problems[:MOST_SHOWN], sep="\n  ")
        named = dict.fromkeys(id for problem in problems for id in RUN_ID.findall(problem) if id in findings.runs)
        stories |= {id: _story(findings.runs[id], findings) for id in list(named)[:MOST_SHOWN]}
    sections = {**stories, "Faults": faults, "Processes": lives, **failed}
    path = site.directory / "report.txt"
    path.write_text("".join(f"== {title}\n" + "\n".join(lines) + "\n\n" for title, lines in sections.items()))
    if stories:
        print("\nThe story of the first of those runs:", *next(iter(stories.values()))[:60], sep="\n  ")
    raise SystemExit(f"FAILED. {path} has every problem, more stories, and the faults. Stacks end each worker's log.")


def _story(run: StoredRun, findings: Findings) -> list[str]:
    """The run's history, what its handlers really did and the faults of that time, in order. Then its open nodes."""
    lines = []
    for one in run.history:
        event = one.event
        failure = event.failure and f"{event.failure.type}: {event.failure.message}"
        words = (one.type, event.name, event.attempt and f"attempt {event.attempt}", event.detail, failure)
        lines.append((one.at / SECOND, "history", " ".join(str(word) for word in words if word)))
    for entry in findings.entries:
        if entry.fields.get("run") == run.row.id:
            facts = {name: entry[name] for name in ("node", "attempt", "error", "worker") if name in entry.fields}
            lines.append((entry.time, "handler", f"{entry.event} in process {entry.pid}: {facts}"))
    first, last = min(lines, default=(0,))[0], max(lines, default=(0,))[0]
    for fault in findings.faults:
        if fault.began <= last + 1 and fault.ended >= first - 10:
            lines.append((fault.began, "FAULT", f"{fault.name} ({fault.target}), until {_clock(fault.ended)}"))
    unfinished = [
        f"Node {node.spec.name} is {node.state}, in {node.waitlist}, due at {_clock((node.due or 0) / SECOND)}"
        for node in run.nodes.values()
        if node.waitlist
    ]
    heading = f"{run.row.workflow_id} is {run.row.status}. {run.row.blocked or ''}"
    timeline = [f"{_clock(at)}  {source:8}{what}" for at, source, what in sorted(lines, key=lambda line: line[0])]
    return [heading, *unfinished, *timeline]


def _clock(at: float) -> str:
    return "the end" if at == float("inf") else f"{datetime.fromtimestamp(at):%T.%f}"[:-3]
