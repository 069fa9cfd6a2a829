"""The vouchers that keep a live worker's leases from expiring. Each worker process has one row."""

from typing import Any, NamedTuple

import msgspec
from sqlalchemy import URL, Connection, bindparam, delete, select

from orchestrator.model.documents import dump
from orchestrator.model.vouchers import ClaimId, Voucher
from orchestrator.store.connections import urls
from orchestrator.store.sql import Link, Prepared, Runner
from orchestrator.store.tables import vouchers

_decode = msgspec.json.Decoder(tuple[frozenset[ClaimId], frozenset[ClaimId]]).decode

_FIND = Prepared(
    select(vouchers.c.valid_until, vouchers.c.claims).where(
        vouchers.c.worker == bindparam("worker"), vouchers.c.process == bindparam("process")
    )
)


def find(connection: Runner, worker: str, process: int) -> Voucher | None:
    for until, claims in _FIND(connection, worker=worker, process=process):
        return Voucher(worker, process, until, *_decode(claims)) if claims else Voucher(worker, process, until, None)
    return None


def put(link: Link, voucher: Voucher) -> None:
    marks = ["$1", "$2", "$3", "$4"] if link.dialect.name == "postgresql" else ["?"] * 4
    claims = None if voucher.claims is None else dump((voucher.claims, voucher.ended))
    link.run(_upsert(link.schema, *marks), (voucher.worker, voucher.process, voucher.until, claims))


def forget(connection: Connection, ended_before: int) -> None:
    connection.execute(delete(vouchers).where(vouchers.c.valid_until < ended_before))


class BareStatement(NamedTuple):
    """What a process needs to run one statement with a database driver alone."""

    driver: str
    parameters: dict[str, Any]
    sql: str


def for_keeper(url: URL, schema: str | None) -> BareStatement:
    """It takes a worker's id, a process's number and a lease, and vouches for all of that process's claims."""
    if url.get_backend_name() == "sqlite":
        until = "CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER) + ?"
        parameters: dict[str, Any] = {"database": url.database, "isolation_level": None}
        return BareStatement("sqlite3", parameters, _upsert(None, "?", "?", until, "NULL"))
    until = "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS bigint) + %s"
    url = urls.for_psycopg(url)
    parameters = {**url.get_dialect()().create_connect_args(url)[1], "autocommit": True, "prepare_threshold": None}
    return BareStatement("psycopg", parameters, _upsert(schema, "%s", "%s", until, "NULL"))


def _upsert(schema: str | None, *values: str) -> str:
    """It is written out, because the keeper has no SQLAlchemy to run it with."""
    prefix = '"{}".'.format(schema.replace('"', '""')) if schema else ""
    return (
        f"INSERT INTO {prefix}{vouchers.name} (worker, process, valid_until, claims) VALUES ({', '.join(values)}) "
        "ON CONFLICT (worker, process) DO UPDATE SET valid_until = excluded.valid_until, claims = excluded.claims"
    )
