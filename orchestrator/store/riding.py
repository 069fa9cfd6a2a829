"""A claim that rides on its run's row.

A worker that goes on in place claims a node and, moments later, finishes it. The run's row is written both
times in any case, so the claim is stored there. The node's own row stays pending until its next change, which
saves one of a step's two updates, and its entry in the index of waitlists. Whatever reads nodes calls `lay_over`.
"""

from collections.abc import Iterable

import msgspec

from orchestrator.model.bounds import SECOND
from orchestrator.model.documents import dump
from orchestrator.model.spec import Role
from orchestrator.model.state import LEASE_WAITLIST, SMALL_RUN, Node, Riding, Run, State

GRAIN = SECOND // 4
"""The indexed end of the lease is rounded up to this, so that most steps leave the index alone."""

_decode = msgspec.json.Decoder(Riding).decode


def choose(run: Run) -> Riding | None:
    """The claim that is to ride after this batch: the one that already does, or else one that the batch made."""
    if run.riding and run.riding.seq not in run.changed:
        return run.riding
    stored_events = run.events - len(run.news)
    for node in run.changed.values():
        # Its turn came in this batch, so its row is in no waitlist. Slots and a map's items are counted from the rows.
        if node.waitlist == LEASE_WAITLIST and node.due and (node.info.event or 0) > stored_events:
            plain = node.spec.role is Role.STEP and node.seq < SMALL_RUN and not node.slot
            if plain and node.seq not in run.added and node.seq not in run.rewritten:
                return Riding(node.seq, node.due, node.info)
    return None


def to_columns(riding: Riding | None) -> tuple[str | None, int | None]:
    return (dump(riding), riding.due + -riding.due % GRAIN) if riding else (None, None)


def from_column(document: str | None) -> Riding | None:
    return _decode(document) if document else None


def if_readable(document: str | None) -> Riding | None:
    """For a read across runs, which one corrupt row must not stop."""
    try:
        return from_column(document)
    except msgspec.DecodeError:
        return None


def lay_over(riding: Riding | None, nodes: Iterable[Node]) -> None:
    """Bring nodes up to date that were read at the same moment as the claim."""
    if riding:
        for node in nodes:
            if node.seq == riding.seq:
                node.state, node.waitlist, node.due, node.info = State.RUNNING, LEASE_WAITLIST, riding.due, riding.info
