"""What is stored of large payloads, read straight from the tables."""

import re

from sqlalchemy import select

from orchestrator import Orchestrator, minutes
from tests.support import insides
from tests.support.insides import tables

_MENTION = re.compile(r"\$o:large:([0-9a-f]{32})")


def stored(engine: Orchestrator) -> int:
    return insides.count_rows(engine, tables.payloads)


def sweep(engine: Orchestrator) -> None:
    """Do what a beat would have done once every unfinished upload had been given up."""
    insides.jump(engine, minutes(20))
    try:
        while engine.runtime.payload_sweeper.tick():
            pass
    finally:
        insides.jump(engine, -minutes(20))


def faults(engine: Orchestrator, objects: set[str] | None = None) -> list[str]:
    """Compare the references in all rows with the payloads and their owners, and those with the store's `objects`."""
    with insides.reading(engine) as connection:
        payloads = dict(connection.execute(select(tables.payloads.c.id, tables.payloads.c.object)).all())
        with_parts = set(connection.scalars(select(tables.payload_parts.c.payload_id)))
        owners = {tuple(row) for row in connection.execute(select(tables.payload_owners))}
        holders, references = set(), set()
        for table in (
            tables.schedules,
            *(t for of in (tables.LIVE, tables.ARCHIVE) for t in (of.runs, of.nodes, of.signals)),
        ):
            for row in connection.execute(select(table)):
                holder = f"schedule/{row[0]}" if table is tables.schedules else row[0]
                holders.add(holder)
                references.update(
                    (holder, id) for text in row if isinstance(text, str) for id in _MENTION.findall(text)
                )
    named = {name for name in payloads.values() if name}
    found = {
        "references to a payload that is gone": {id for _, id in references} - payloads.keys(),
        "references without an owner's row": references - owners,
        "payloads without an owner": payloads.keys() - {id for _, id in owners},
        "owners that are gone": {owner for owner, _ in owners} - holders,
        "parts without a payload": with_parts - payloads.keys(),
        "orphaned objects": (objects or set()) - named,
        "missing objects": named - (objects or set()),
    }
    return [f"{len(which)} {what}, such as {min(which)}" for what, which in found.items() if which]
