"""The record of what has been erased."""

from sqlalchemy import Connection, select

from orchestrator.model.hierarchy import Erasure
from orchestrator.store.tables import erasures


def page(connection: Connection, workflow_id: str | None, before: str, most: int) -> list[Erasure]:
    """Return the newest erasures. If `before` is not empty, they are older than the one with that id."""
    wanted = select(erasures).order_by(erasures.c.id.desc()).limit(most)
    if workflow_id is not None:
        wanted = wanted.where(erasures.c.workflow_id == workflow_id)
    return [Erasure(*row) for row in connection.execute(wanted.where(erasures.c.id < before) if before else wanted)]
