"""Sets an empty database up, and upgrades an older one."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, column, func, inspect, select, table

from orchestrator.model.errors import SettingsError
from orchestrator.store.tables import metadata

if TYPE_CHECKING:
    from orchestrator.store.database import Database

REVISIONS = ("0001", "0002")
VERSION_TABLE = "orchestrator_version"
_MIGRATION_LOCK = 0x6F72636865737472
_alembic = threading.Lock()  # its context is a global


def revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE)))
    if found is not None and found not in REVISIONS:
        raise SettingsError(
            f"The database has schema {found}, from a newer orchestrator. This one knows up to "
            f"{REVISIONS[-1]}: upgrade the package."
        )
    return found


def require(database: "Database") -> None:
    with database.read(check=False) as connection:
        if database.in_memory:
            metadata.create_all(connection, checkfirst=not _is_empty(connection))
            return
        found = revision(connection)
    if found is None:
        upgrade(database)
    elif found != REVISIONS[-1]:
        raise SettingsError(f"The database has the older schema {found}. Run `orchestrator db upgrade`.")


def _is_empty(connection: Connection) -> bool:
    return not inspect(connection).get_table_names()


def upgrade(database: "Database") -> tuple[str | None, str]:
    """Returns the revisions before and after. Processes that do this at once take turns."""
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    with database.write(check=False) as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        before = revision(connection)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with _alembic:
            command.upgrade(config, "head")
    return before, REVISIONS[-1]
