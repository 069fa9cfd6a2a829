"""What tells one database from another, so that two clusters are never mixed up."""

import os
import secrets
from dataclasses import dataclass

from sqlalchemy import Connection, Text, bindparam, cast, delete, extract, func, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite

from orchestrator.model.errors import SettingsError
from orchestrator.store.sql import Link, Prepared
from orchestrator.store.tables import identity, processes

_ONLY_ROW = 1
_ON_POSTGRESQL = Prepared(
    select(
        cast(extract("epoch", func.pg_postmaster_start_time()), Text),
        cast(func.current_database(), Text),
        cast(cast(func.to_regclass(cast(bindparam("name"), Text)), postgresql.OID), Text),
    )
)


@dataclass(frozen=True)
class Identity:
    id: str
    """Random. It goes into the names of this database's queues and channels on the broker."""
    namespace: str | None
    """That of the first process that used the database with a broker."""


def new_id() -> str:
    return secrets.token_hex(6)


def read(connection: Connection) -> Identity | None:
    row = connection.execute(select(identity.c.id, identity.c.namespace)).first()
    return Identity(*row) if row else None


def complete(connection: Connection, namespace: str | None) -> Identity:
    """Records the namespace if there is none yet, and a new id if somebody has emptied the table."""
    into = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(identity)
    connection.execute(into.values(only_row=_ONLY_ROW, id=new_id()).on_conflict_do_nothing())
    connection.execute(update(identity).where(identity.c.namespace.is_(None)).values(namespace=namespace))
    return Identity(*connection.execute(select(identity.c.id, identity.c.namespace)).one())


def require_namespace(found: Identity, namespace: str | None, database: str) -> None:
    if namespace is not None and namespace != found.namespace:
        raise SettingsError(
            f"The database {database} belongs to the namespace {found.namespace!r}, but this process has "
            f"{namespace!r}. Two clusters cannot share its tables. To join that cluster, set "
            f"ORCHESTRATOR_NAMESPACE={found.namespace}. For a separate one, use another database or "
            f"ORCHESTRATOR_SCHEMA. To move this database to {namespace!r}, stop its workers and beats, and run "
            "`orchestrator db identity --reset` with this process's settings.",
            "namespace",
        )


def reset(connection: Connection, namespace: str | None) -> Identity:
    """Gives the database a new id and this namespace, and forgets the processes of the cluster that it was in."""
    made = Identity(new_id(), namespace)
    connection.execute(delete(identity))
    connection.execute(insert(identity).values(only_row=_ONLY_ROW, id=made.id, namespace=namespace))
    connection.execute(delete(processes))
    return made


def location(link: Link) -> tuple[object, ...]:
    """Return where this connection finds the identity's table.

    Two connections agree only if they reach the very same one.

    The id would not do here, because a copy of the database has it too. A server is known by the time at which it
    started, which even a copy of its disk does not share. A missing table raises no error here, because that would end
    the caller's transaction.
    """
    if link.dialect.name == "sqlite":
        path = link.run("PRAGMA database_list")[0][2]
        return (path and os.path.realpath(path),)
    quote = link.dialect.identifier_preparer.quote_identifier
    name = f"{quote(link.schema)}.{identity.name}" if link.schema else identity.name
    return tuple(_ON_POSTGRESQL(link, name=name)[0])
