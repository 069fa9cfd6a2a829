"""Which closed runs may be archived or deleted, and in which order.

A run goes only with its parent and its children, and with the runs that are resets of it. A run that continued as new
needs neither its successor nor its parent, so the closed part of an endless chain can go. No run goes before an
earlier run of its workflow id. A run that is unresolved stays, and so does everything that cannot go without it.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from itertools import pairwise

from orchestrator.model.hierarchy import Load, Member


class Hierarchies:
    """It finds the hierarchies of the `roots`.

    A hierarchy stays unless each of its runs `is_due`. `held_back` and `kept` are the runs that earlier calls found
    must stay, so their relatives need not be read again.
    """

    def __init__(
        self,
        roots: list[Member],
        relatives: Callable[[list[Member]], list[Member]],
        is_due: Callable[[Member], bool],
        held_back: Container[str] = (),
        kept: Container[str] = (),
    ) -> None:
        def is_ready(run: Member) -> bool:
            return run.id not in held_back and is_due(run)

        self._roots, self._runs = roots, {root.id: root for root in roots}
        new = roots
        while ready := [run for run in new if is_ready(run) and run.id not in kept]:
            new = list({run.id: run for run in relatives(ready) if run.id not in self._runs}.values())
            self._runs.update((run.id, run) for run in new)

        self._needs: dict[str, list[str]] = defaultdict(list)
        needed_by: dict[str, list[str]] = defaultdict(list)
        for run_id, needed in self._ties():
            self._needs[run_id].append(needed)
            needed_by[needed].append(run_id)
        self.held_back = set(reach([run.id for run in self._runs.values() if not is_ready(run)], needed_by, set()))
        unresolved = [run.id for run in self._runs.values() if run.unresolved or run.id in kept]
        self.kept = set(reach(unresolved, needed_by, set(self.held_back)))
        """The runs that would go, were it not for one that is unresolved."""

    def _ties(self) -> Iterator[tuple[str, str]]:
        """Yield pairs of a run and another run that it cannot be removed without."""
        for run in self._runs.values():
            if run.parent_run_id is not None and run.parent_run_id in self._runs:
                yield run.parent_run_id, run.id
                if not run.continued:
                    yield run.id, run.parent_run_id
        for earlier, later in _neighbours(self._runs.values()):
            yield later.id, earlier.id
            if _is_reset(earlier, later):
                yield earlier.id, later.id

    def __iter__(self) -> Iterator[list[Member]]:
        """Yield each hierarchy that may go. It needs none of those that follow it."""
        taken = self.held_back | self.kept
        for root in self._roots:
            if hierarchy := [self._runs[run_id] for run_id in reach([root.id], self._needs, taken)]:
                yield hierarchy


def loads(hierarchies: Iterable[list[Member]], most_events: int) -> Iterator[Load]:
    """Share hierarchies out among transactions. Each ends with the runs that take it to `most_events`.

    A hierarchy that has more than that by itself is split. Its parents go first, so that none can be reset once some
    of its children have gone.
    """
    members: list[Member] = []
    events = 0
    to_come: dict[str | None, int] = defaultdict(int)  # This counts each parent's children that are in no load yet.

    def close() -> Load:
        return Load(members, frozenset(run.id for run in members if to_come.get(run.id)))

    for hierarchy in hierarchies:
        for run in hierarchy:
            to_come[run.parent_run_id] += 1
        for part in _top_down(hierarchy) if sum(run.events for run in hierarchy) > most_events else [hierarchy]:
            for run in part:
                members.append(run)
                to_come[run.parent_run_id] -= 1
                events += run.events
            if events >= most_events:
                yield close()
                members, events = [], 0
    if members:
        yield close()


def _top_down(hierarchy: list[Member]) -> Iterator[list[Member]]:
    """Yield each run with its resets, after its parent and after the earlier runs of its workflow id."""
    head = {run.id: run.id for run in hierarchy}
    order = TopologicalSorter[str]()
    for earlier, later in _neighbours(hierarchy):
        if _is_reset(earlier, later):
            head[later.id] = head[earlier.id]
        else:
            order.add(later.id, head[earlier.id])
    parts: dict[str, list[Member]] = defaultdict(list)
    for run in hierarchy:
        parts[head[run.id]].append(run)
        parent = head.get(run.parent_run_id or "")
        order.add(head[run.id], *([parent] if parent else ()))
    return (parts[run_id] for run_id in order.static_order())


def _neighbours(runs: Iterable[Member]) -> Iterator[tuple[Member, Member]]:
    """Yield each run with the next one of its workflow id, oldest first."""
    ordered = sorted(runs, key=lambda run: (run.workflow_id, run.generation))
    return (pair for pair in pairwise(ordered) if pair[0].workflow_id == pair[1].workflow_id)


def _is_reset(earlier: Member, later: Member) -> bool:
    return earlier.first_run_id == later.first_run_id and not earlier.continued


def reach(firsts: Iterable[str], links: Mapping[str, list[str]], seen: set[str]) -> Iterator[str]:
    ahead = list(firsts)
    while ahead:
        run_id = ahead.pop()
        if run_id not in seen:
            seen.add(run_id)
            yield run_id
            ahead += links.get(run_id, ())
