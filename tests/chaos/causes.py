"""A handler may run again only for a real cause. A lost lease is the engine's opinion, and no cause by itself."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from orchestrator.model.bounds import SECOND
from orchestrator.model.events import EventType
from tests.faults.stored import Happened, StoredRun
from tests.support.ledger import Entry

RECONNECT_SECONDS = 1
"""A worker's connections come back one by one, so a claim made this soon after a fault may still suffer from it."""

_ENDS_OF_A_CLAIM = (EventType.ATTEMPT_FAILED, EventType.RELEASED, EventType.BLOCKED)


@dataclass
class Fault:
    name: str
    target: str
    began: float
    ended: float = float("inf")
    stopped: frozenset[int] = frozenset()
    """The workers that it killed, froze or kept from the database, by process id."""
    disconnected: frozenset[int] = frozenset()
    """The workers that lost their connections, but could make new ones. That ends only transactional tasks."""

    def explains(self, start: Entry, claimed: float, given_up: float) -> bool:
        harmed = self.stopped | self.disconnected if start["transactional"] else self.stopped
        return start["worker"] in harmed and self.began <= given_up and claimed <= self.ended + RECONNECT_SECONDS


def needless_repeats(runs: dict[str, StoredRun], entries: Iterable[Entry], faults: list[Fault]) -> Iterator[str]:
    """Of the real starts of a node's handler, all but one must have been spoiled by something real."""
    starts, raised = defaultdict(list), set()
    for entry in entries:
        if entry.event == "attempt":
            starts[entry["run"], entry["seq"]].append(entry)
        elif entry.event == "raised" and entry["error"] != "CancelledError":  # It is the engine that cancels.
            raised.add((entry["run"], entry["seq"], entry["attempt"], entry.pid))

    for (run_id, seq), real in starts.items():
        if len(real) == 1 or run_id not in runs:
            continue
        run = runs[run_id]
        for start in real:
            claim, end = _claim_of(start, run.of_node[seq])
            if end is None or (run_id, seq, start["attempt"], start.pid) in raised:
                continue
            reason = end.event.failure.type if end.event.failure else end.type
            if reason == "Timeout" or any(one.explains(start, claim.at / SECOND, end.at / SECOND) for one in faults):
                continue
            yield (
                f"{run.row.workflow_id} ({run_id}): {start['node']} ran {len(real)} times. Attempt {start['attempt']} "
                f"ended as {reason}, but it had not failed, and no fault had touched its worker {start['worker']}"
            )


def _claim_of(start: Entry, events: list[Happened]) -> tuple[Happened | None, Happened | None]:
    """The claim under which a handler started, and the event that gave it up, if the node was then claimed again."""
    claims = [one for one in events if one.type is EventType.STARTED]
    # A claim that is handed back costs no attempt, so several can have one number.
    own = [one for one in claims if one.event.attempt == start["attempt"]]
    claim = next((one for one in reversed(own) if one.at <= start.time * SECOND), own[0] if own else None)
    if claim is None or claim is claims[-1]:
        return claim, None
    return claim, next((one for one in events if one.id > claim.id and one.type in _ENDS_OF_A_CLAIM), None)
