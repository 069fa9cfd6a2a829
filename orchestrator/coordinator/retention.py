"""Which closed runs may be archived or deleted, and which must go together.

A run goes only with its parent and its children, and with the runs that continue it or are resets of it. It also
never goes before an earlier run of its workflow id, so the newest run of an id is always the last to leave.
A run that is unresolved stays, and so does everything that cannot go without it.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import pairwise

from orchestrator.model.hierarchy import Member


class Hierarchies:
    """It finds the hierarchies of the `roots`.

    A hierarchy stays unless each of its runs closed by `until` and is among `only`. `held_back` and `kept` are the runs
    that earlier calls found must stay, so their relatives need not be read again.
    """

    def __init__(
        self,
        roots: list[Member],
        relatives: Callable[[list[Member]], list[Member]],
        until: int,
        held_back: Container[str] = (),
        only: Container[str] | None = None,
        kept: Container[str] = (),
    ) -> None:
        def is_ready(run: Member) -> bool:
            closed = run.closed_at is not None and run.closed_at <= until
            return closed and run.id not in held_back and (only is None or run.id in only)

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
        self.held_back = set(_reach([run.id for run in self._runs.values() if not is_ready(run)], needed_by, set()))
        unresolved = [run.id for run in self._runs.values() if run.unresolved or run.id in kept]
        self.kept = set(_reach(unresolved, needed_by, set(self.held_back)))
        """The runs that would go, were it not for one that is unresolved."""

    def _ties(self) -> Iterator[tuple[str, str]]:
        """Yield pairs of a run and another run that it cannot be removed without."""
        for run in self._runs.values():
            for other in (run.parent_run_id, run.first_run_id):
                if other is not None and other in self._runs:
                    yield from ((run.id, other), (other, run.id))
        for earlier, later in pairwise(sorted(self._runs.values(), key=lambda run: (run.workflow_id, run.generation))):
            if earlier.workflow_id == later.workflow_id:
                yield later.id, earlier.id

    def batches(self, most_events: float) -> Iterator[list[Member]]:
        """Yield batches of whole hierarchies. A batch ends with the hierarchy that takes it to `most_events`."""
        taken = self.held_back | self.kept
        batch: list[Member] = []
        events = 0
        for root in self._roots:
            for run_id in _reach([root.id], self._needs, taken):
                batch.append(self._runs[run_id])
                events += batch[-1].events
            if events >= most_events:
                yield batch
                batch, events = [], 0
        if batch:
            yield batch

    @property
    def members(self) -> list[Member]:
        return next(self.batches(float("inf")), [])


def _reach(firsts: Iterable[str], links: Mapping[str, list[str]], seen: set[str]) -> Iterator[str]:
    ahead = list(firsts)
    while ahead:
        run_id = ahead.pop()
        if run_id not in seen:
            seen.add(run_id)
            yield run_id
            ahead += links.get(run_id, ())
