"""`engine.retention`: archive or delete closed runs now."""

from datetime import timedelta
from itertools import chain

from orchestrator.client.core import EngineCore
from orchestrator.client.views.base import View
from orchestrator.model.bounds import micros
from orchestrator.runtime.maintenance import retention
from orchestrator.runtime.process import Runtime

MOST_NAMED = 20


class RetentionReport(View):
    dry_run: bool
    runs: int = 0
    """The count includes children."""
    workflow_ids: list[str] = []  # noqa: RUF012
    """The first few of the runs that have no parent."""
    kept_in_doubt: int = 0
    """Runs that are old enough, but that stay with a run in open doubt or with a timed-out attempt still running."""


class Retention:
    """Both verbs take only hierarchies whose runs all closed at least `older_than` ago."""

    def __init__(self, engine: EngineCore) -> None:
        self._engine = engine

    @property
    def _runtime(self) -> Runtime:
        return self._engine.runtime

    def archive(self, older_than: timedelta, *, dry_run: bool = False) -> RetentionReport:
        """Move runs out of lists and counts. They can still be read by id."""
        self._runtime.settle()
        return _report(self._runtime.retention.archiving(micros(older_than, "older_than"), dry_run), dry_run)

    def delete(self, older_than: timedelta, *, dry_run: bool = False) -> RetentionReport:
        """Remove runs for good, archived or not. Their workflow ids and idempotency keys count as unused again."""
        self._runtime.settle()
        return _report(self._runtime.retention.deleting(micros(older_than, "older_than"), dry_run), dry_run)


def _report(sweeps: list[retention.Sweep], dry_run: bool) -> RetentionReport:
    report = RetentionReport(dry_run=dry_run)
    for batch in chain(*sweeps):
        report.runs += len(batch)
        roots = (run.workflow_id for run in batch if run.parent_run_id is None)
        report.workflow_ids = list(dict.fromkeys((*report.workflow_ids, *roots)))[:MOST_NAMED]
    report.kept_in_doubt = sum(len(sweep.kept) for sweep in sweeps)
    return report
