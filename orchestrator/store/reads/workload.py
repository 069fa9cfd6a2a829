"""What waits and what runs, across all runs."""

from collections import Counter
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, Integer, func, literal_column, select, union_all

from orchestrator.model.homes import Wanted
from orchestrator.model.spec import Spec
from orchestrator.model.state import LEASE_WAITLIST, QUEUE_WAITLIST, RETRY_SUFFIX, SLOT_WAITLIST, UNSENT_WAITLIST
from orchestrator.store import due_work
from orchestrator.store.json_text import Member
from orchestrator.store.tables import nodes, runs

MOST_UNSENT = 5000


class Head(NamedTuple):
    """The node that has been ready longest in a waitlist."""

    queue: str
    since: int
    wanted: Wanted


class Slot(NamedTuple):
    key: str
    limit: int | None
    holders: int
    waiters: int


def _within(prefix: str) -> ColumnElement[bool]:
    return (nodes.c.waitlist > prefix) & (nodes.c.waitlist < prefix[:-1] + chr(ord(prefix[-1]) + 1))


def heads(connection: Connection) -> list[Head]:
    """In a few index probes for each queue, however long the queues are."""
    oldest = select(nodes.c.spec, nodes.c.due, runs.c.workflow, Member(runs.c.info, "home")).join(
        runs, runs.c.id == nodes.c.run_id
    )
    wanted = {QUEUE_WAITLIST + queue: 1 for queue in due_work.oldest_by_waitlist(connection)} | {
        UNSENT_WAITLIST: MOST_UNSENT
    }
    found: dict[str, Head] = {}
    for waitlist, most in wanted.items():
        rows = connection.execute(oldest.where(nodes.c.waitlist == waitlist).order_by(nodes.c.due).limit(most))
        for document, due, workflow, home in rows:
            spec = msgspec.json.decode(document, type=Spec)
            if spec.queue not in found or due < found[spec.queue].since:
                found[spec.queue] = Head(spec.queue, due, Wanted.by(spec, workflow, home or ""))
    return list(found.values())


def depths(connection: Connection) -> Counter[str]:
    """The ready nodes of each queue, with its retries."""
    sent = select(nodes.c.waitlist, func.count()).where(_within(QUEUE_WAITLIST)).group_by(nodes.c.waitlist)
    found = _counted_by(connection, Member(nodes.c.spec, "queue"), UNSENT_WAITLIST)
    for waitlist, count in connection.execute(sent):
        found[waitlist.removeprefix(QUEUE_WAITLIST).removesuffix(RETRY_SUFFIX)] += count
    return found


def running(connection: Connection) -> Counter[str]:
    """The claims of each worker."""
    return _counted_by(connection, Member(nodes.c.info, "worker"), LEASE_WAITLIST)


def _counted_by(connection: Connection, key: ColumnElement[str], waitlist: str) -> Counter[str]:
    rows = connection.execute(select(key, func.count()).where(nodes.c.waitlist == waitlist).group_by(key))
    return Counter({name: count for name, count in rows})  # noqa: C416 - dict() takes a result for a mapping


def slots(connection: Connection, most: int) -> list[Slot]:
    """The concurrency keys in use, those with the most waiters first."""
    none = literal_column("0", Integer())
    held = select(nodes.c.slot.label("key"), func.count().label("holders"), none.label("waiters"))
    lined = select(func.substr(nodes.c.waitlist, len(SLOT_WAITLIST) + 1), none, func.count()).where(
        _within(SLOT_WAITLIST)
    )
    both = union_all(held.where(nodes.c.slot.is_not(None)).group_by(nodes.c.slot), lined.group_by(nodes.c.waitlist))
    c = both.subquery().c
    holders, waiters = func.sum(c.holders).label("holders"), func.sum(c.waiters).label("waiters")
    top = select(c.key, holders, waiters).group_by(c.key).order_by(waiters.desc(), c.key).limit(most).subquery()
    holder = select(nodes.c.spec).where(nodes.c.slot == top.c.key).limit(1).scalar_subquery()
    rows = connection.execute(select(top, holder).order_by(top.c.waiters.desc(), top.c.key))
    return [Slot(key, _limit_in(spec), int(holding), int(waiting)) for key, holding, waiting, spec in rows]


def _limit_in(spec: str | None) -> int | None:
    limit = msgspec.json.decode(spec, type=Spec).limit if spec else None
    return limit.count if limit else None
