"""The audit list. An action on a run is saved with its batch, and any other is added here."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, insert, select

from orchestrator.model.access import AuditEntry
from orchestrator.store.tables import audit


def add(connection: Connection, entries: Collection[AuditEntry]) -> None:
    if entries:
        connection.execute(insert(audit), [entry._asdict() for entry in entries])


def page(
    connection: Connection, equal: Mapping[str, str], before: int | None, most: int
) -> list[tuple[int, AuditEntry]]:
    """Return the newest entries whose columns have these values, each with its id."""
    wanted = select(audit).filter_by(**equal).order_by(audit.c.id.desc()).limit(most)
    rows = connection.execute(wanted if before is None else wanted.where(audit.c.id < before))
    return [(id, AuditEntry(*rest)) for id, *rest in rows]
