"""A voucher says that a worker's process is alive and still has its claims, though their leases may have run out."""

from dataclasses import dataclass

ClaimId = tuple[str, int, int]
"""A run's id, a node's number, and the token of one claim on that node."""


@dataclass(frozen=True, slots=True)
class Voucher:
    worker: str
    process: int
    """The process id of a child of the worker's pool, or 0 for the worker's own process."""
    until: int
    claims: frozenset[ClaimId] | None
    """With None it covers them all: the process is too busy to name them, and its keeper has spoken for it."""
    ended: frozenset[ClaimId] = frozenset()
    """The claims whose handlers have returned, and whose outcomes wait to be committed. They cannot time out."""

    def covers(self, claim: ClaimId, now: int) -> bool:
        return self.until > now and (self.claims is None or claim in self.claims)
