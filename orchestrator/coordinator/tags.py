"""Tags that change while a run goes on."""

from collections.abc import Mapping

from orchestrator.coordinator.batch import Batch
from orchestrator.model.state import Run, Tag
from orchestrator.model.tags import changed_tags


def change(batch: Batch, run: Run, changes: Mapping[str, Tag | None]) -> None:
    """Raises `TooLarge`, and changes nothing, if the run would have too many. Children share the old dict."""
    run.info.tags = changed_tags(run.info.tags, changes)
    touched = batch.touch(run)
    touched.retagged = frozenset({*touched.retagged, *changes})
