"""Erases runs on request, with their children, wherever they are stored."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from orchestrator.client.actors import current_actor
from orchestrator.client.bulk import BulkFailure, narrowed
from orchestrator.client.filters import Filters
from orchestrator.client.views.base import View
from orchestrator.coordinator.retention import loads, reach
from orchestrator.model.access import AuditEntry
from orchestrator.model.errors import Busy, Conflict, NotFound, Unavailable
from orchestrator.model.hierarchy import Load, Member, Removal
from orchestrator.model.state import Status
from orchestrator.runtime.maintenance import retention
from orchestrator.runtime.process import Runtime

MOST_NAMED = 20
TRIES = 20
PAUSE_SECONDS = 0.1


class ErasureReport(View):
    dry_run: bool
    runs: int = 0
    """The count includes children."""
    workflow_ids: list[str] = []  # noqa: RUF012
    """The first few of the ids that were named or that matched."""
    refused: list[BulkFailure] = []  # noqa: RUF012
    """The matches that stay, because they or a relative are open or in doubt."""
    kept_parents: list[str] = []  # noqa: RUF012
    """The first few parents that stay, and that still hold the input and the result of an erased child."""


class _Subject(NamedTuple):
    workflow_id: str
    first_run_id: str | None = None  # If it is set, only that chain of the id's runs is meant.


class _Family(NamedTuple):
    own: list[Member]  # These are the subject's runs, oldest first.
    members: list[Member]  # These are they and all their descendants and hooks' runs.
    ancestors: list[Member]

    @property
    def runs(self) -> int:
        return sum(run.status != Status.RESERVED for run in self.members)

    def entry(self, now: int) -> AuditEntry:
        first = self.own[0]
        return AuditEntry(now, current_actor(), "erase", first.workflow_id, workflow=first.workflow, count=self.runs)

    def obstacle(self) -> str | None:
        name = self.own[0].workflow_id
        for run in (*self.members, *self.ancestors):
            if run.status == Status.RUNNING or run.unresolved:
                relation = "parent" if run in self.ancestors else "child" if run.parent_run_id else "hook"
                who = "it" if run in self.own else f"its {relation} {run.workflow_id!r}"
                why = (
                    "is open. Wait for that run to close, or cancel or terminate it."
                    if run.status == Status.RUNNING
                    else "has a step in doubt or still running. Undo or dismiss that step, or wait for it."
                )
                return f"Workflow {name!r} cannot be erased, because {who} {why}"
        return None


def one(runtime: Runtime, workflow_id: str, dry_run: bool) -> ErasureReport:
    runtime.settle()
    report = _Eraser(runtime, dry_run).erase([_Subject(workflow_id)])
    if report.refused:
        raise Conflict(report.refused[0].error)
    if not report.workflow_ids:
        runtime.store.runs.find(workflow_id, None)  # Its error says whether the id has been erased before.
        raise NotFound(f"There is no workflow {workflow_id!r}.")
    return report


def matching(
    runtime: Runtime,
    query: str | None,
    filters: Filters,
    everything: bool,
    dry_run: bool,
    progress: Callable[[int, int], object] | None,
) -> ErasureReport:
    condition = narrowed(runtime, "erase", query, filters, everything, archived_too=True)
    with runtime.store.retention.reading(Removal.DELETE) as stored:
        found = sorted(stored.matching(condition), key=lambda run: (run.parent_run_id is not None, run.id))
    subjects = list(dict.fromkeys(_Subject(run.workflow_id, run.first_run_id) for run in found))
    return _Eraser(runtime, dry_run).erase(subjects, progress)


class _Eraser:
    def __init__(self, runtime: Runtime, dry_run: bool) -> None:
        self._runtime, self._store = runtime, runtime.store
        self._report = ErasureReport(dry_run=dry_run)
        self._taken: set[str] = set()  # A match may be a descendant of an earlier match.
        self._parents: dict[str, str] = {}

    def erase(self, subjects: list[_Subject], progress: Callable[[int, int], object] | None = None) -> ErasureReport:
        tell = progress or (lambda done, total: None)
        tell(0, len(subjects))
        for start in range(0, len(subjects), retention.MOST_ROOTS):
            self._erase_group(subjects[start : start + retention.MOST_ROOTS])
            tell(min(start + retention.MOST_ROOTS, len(subjects)), len(subjects))
        if not self._report.dry_run:
            self._finish_interrupted()
            self._delete_objects(subjects)
        kept = (workflow_id for run_id, workflow_id in self._parents.items() if run_id not in self._taken)
        self._report.kept_parents = list(dict.fromkeys(kept))[:MOST_NAMED]
        return self._report

    def _finish_interrupted(self) -> None:
        """Delete the children of a large hierarchy whose erasure stopped half way, whoever began it."""
        for _ in retention.Sweep(self._store, Removal.DELETE, self._runtime.clock.now()):
            pass

    def _delete_objects(self, subjects: list[_Subject]) -> None:
        try:
            self._runtime.payload_sweeper.purge({subject.workflow_id for subject in subjects})
        except Unavailable as outage:
            remedy = "The runs are erased, and a beat deletes their large payloads as soon as it can."
            raise Unavailable(f"{remedy} {outage}") from None

    def _erase_group(self, subjects: Sequence[_Subject]) -> None:
        for _ in range(TRIES):
            free, refused = self._sort_out(self._families(subjects))
            known = {run.id for family in free for run in family.members}
            by_first = {family.own[0].id: family for family in free}
            for load in loads((family.members for family in free), retention.MOST_EVENTS):
                begun = [by_first[run.id] for run in load.members if run.id in by_first]
                if not (self._report.dry_run or self._take(load, known, begun)):
                    break
                self._taken.update(run.id for run in load.members)
                for family in begun:
                    self._note(family)
            else:
                self._report.refused += refused
                return
            time.sleep(self._runtime.mode.patience(PAUSE_SECONDS))
        raise Busy("Other transactions keep these runs locked, or keep changing them. Ask for the erasure again.")

    def _families(self, subjects: Sequence[_Subject]) -> list[_Family]:
        own: dict[_Subject, list[Member]] = {subject: [] for subject in subjects}
        with self._store.retention.reading(Removal.DELETE) as stored:
            for run in stored.of_workflow_ids({subject.workflow_id for subject in subjects}):
                for subject in {_Subject(run.workflow_id), _Subject(run.workflow_id, run.first_run_id)} & own.keys():
                    own[subject].append(run)
            level = list(chain(*own.values()))
            ancestors, runs = stored.ancestors(level), {run.id: run for run in level}
            children: dict[str, list[str]] = defaultdict(list)
            unasked = list(level)  # A hook's run has a copy of these runs' tags and failures, so it goes with them.
            while level or unasked:
                if level:
                    tied = [(run.parent_run_id or "", run) for run in stored.children([run.id for run in level])]
                else:
                    by_workflow_id, unasked = {run.workflow_id: run.id for run in unasked}, []
                    tied = [(by_workflow_id[about], run) for about, run in stored.hook_runs(by_workflow_id)]
                for owner, run in tied:
                    children[owner].append(run.id)
                level = [run for _, run in tied if run.id not in runs]
                runs.update((run.id, run) for run in level)
                unasked += level
        return [
            _Family(
                sorted(found, key=lambda run: run.generation),
                [runs[run_id] for run_id in reach([run.id for run in found], children, set())],
                [ancestor for run in found for ancestor in ancestors[run.id]],
            )
            for found in own.values()
            if found
        ]

    def _sort_out(self, families: list[_Family]) -> tuple[list[_Family], list[BulkFailure]]:
        """Return the families that may go, each without the runs of those before it, and the refusals."""
        free, refused = [], []
        claimed: set[str] = set()
        for family in families:
            last = family.own[-1]
            if obstacle := family.obstacle():
                refused.append(BulkFailure(workflow_id=last.workflow_id, run_id=last.id, error=obstacle))
            elif new := [run for run in family.members if run.id not in claimed and run.id not in self._taken]:
                claimed.update(run.id for run in new)
                free.append(family._replace(members=new))
        return free, refused

    def _take(self, load: Load, known: set[str], begun: list[_Family]) -> bool:
        """Returns False, and takes nothing, if a run is locked or the families have changed since they were read."""
        now = self._runtime.clock.now()
        with self._store.retention.changing(Removal.DELETE) as closed:
            current = closed.members(closed.lock([run.id for run in load.members]))
            tied = [*closed.children([run.id for run in current if run.id not in load.split]), *closed.resets(current)]
            if set(current) != set(load.members) or any(run.id not in known for run in tied):
                return False
            closed.take(current, age=0)
            closed.record([family.entry(now) for family in begun])
        return True

    def _note(self, family: _Family) -> None:
        report = self._report
        report.runs += family.runs
        report.workflow_ids = list(dict.fromkeys((*report.workflow_ids, family.own[0].workflow_id)))[:MOST_NAMED]
        direct = {run.parent_run_id for run in family.own}
        self._parents.update((run.id, run.workflow_id) for run in family.ancestors if run.id in direct)
