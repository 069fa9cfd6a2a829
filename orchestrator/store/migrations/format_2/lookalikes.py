"""Format 1 had no marks, so a payload's own text could begin like one. Such text is escaped, and keeps its meaning."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from orchestrator.store.migrations.batches import in_batches
from orchestrator.store.migrations.format_2.stored import unless_damaged

# Format 1 wrote the bytes in a model as UTF-8. With that mark, a string is still read as text where text is wanted.
_MARKS = {"$o:": "$o:text:", "data:;base64,": "$o:utf8:"}
# In JSON text, a quote that has no backslash before it and is followed by one of these opens a string.
_LOOKALIKE = re.compile(rf'(?<!\\)"(?=({"|".join(map(re.escape, _MARKS))}))')


def escape(prefix: str) -> None:
    """The prefix is that of the live tables, or of the archive."""
    _rewrite(f"{prefix}runs", ["id"], result=_payload, tally=_inside(_run_tally))
    _rewrite(f"{prefix}nodes", ["run_id", "seq"], output=_payload, spec=_inside(_spec), tally=_inside(_node_tally))
    _rewrite(f"{prefix}signals", ["run_id", "name", "seq"], payload=_payload, reply=_reply)
    _rewrite(f"{prefix}history", ["run_id", "last"], events=_inside(_events))


def escape_schedules() -> None:
    _rewrite("orchestrator_schedules", ["name"], spec=_inside(lambda schedule: _spec(schedule["call"])))


def _rewrite(name: str, key: list[str], **rewriters: Callable[[str], str]) -> None:
    """Few rows have such text, and LIKE finds them without parsing the rest."""
    table = sa.table(name, *map(sa.column, (*key, *rewriters)))
    suspect = sa.or_(*(table.c[column].like(f'%"{start}%') for column in rewriters for start in _MARKS))
    owner = table.c[key[0]]
    for batch in in_batches("Text that looks like a mark", sa.select(owner).where(suspect).distinct()):
        for (id,) in batch:
            for row in op.get_bind().execute(sa.select(table).where(owner == id, suspect)).mappings().all():
                with unless_damaged(id):
                    values = {column: row[column] and rewrite(row[column]) for column, rewrite in rewriters.items()}
                    op.execute(table.update().where(*(table.c[part] == row[part] for part in key)).values(values))


def _payload(document: str) -> str:
    return _LOOKALIKE.sub(lambda found: f'"{_MARKS[found[1]]}', document)


def _reply(document: str) -> str:
    return _payload(document) if document.startswith('{"value"') else document


def _inside(change: Callable[[Any], None]) -> Callable[[str], str]:
    """Return a rewriter for one of the engine's own documents, which holds each payload as a string of JSON."""

    def rewrite(document: str) -> str:
        parsed = msgspec.json.decode(document)
        change(parsed)
        return msgspec.json.encode(parsed).decode()

    return rewrite


def _members(parsed: dict[str, Any], *names: str) -> None:
    parsed.update({name: _payload(parsed[name]) for name in names if parsed.get(name)})


def _run_tally(tally: dict[str, Any]) -> None:
    published = tally.get("published", {})
    _members(published, *published)
    _members(tally.get("script") or {}, "next_args")


def _node_tally(tally: dict[str, Any]) -> None:
    _members(tally, "progress", "preset")


def _spec(spec: dict[str, Any]) -> None:
    _members(spec, "args")
    for edge in spec.get("edges", ()):
        edge[2:] = [when and _payload(when) for when in edge[2:]]
    for inner in filter(None, map(spec.get, ("undo", "hook", "item"))):
        _spec(inner)


def _events(events: list[list[Any]]) -> None:
    for event in events:
        if event[0] == "progress":
            event[4] = _payload(event[4])
