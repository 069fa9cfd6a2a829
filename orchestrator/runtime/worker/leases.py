"""Renews the leases of a worker's claims. A renewal also stores progress, and tells if the attempt is still wanted."""

import heapq
import math
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from operator import attrgetter

from orchestrator.coordinator.claims import TIMEOUT_GRACE
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Attempt, Renew, Renewal
from orchestrator.model.errors import Unavailable
from orchestrator.model.vouchers import ClaimId
from orchestrator.runtime.commit.committer import Committer, Ticket
from orchestrator.runtime.threads import Threads
from orchestrator.runtime.worker.async_context import AsyncContext
from orchestrator.runtime.worker.context import Context
from orchestrator.runtime.worker.hand import Hands
from orchestrator.runtime.worker.stragglers import Stragglers

RENEW_SECONDS = 0.25
FEWEST_IN_TURN = 64
ROUND_SHARE = 0.4  # Async attempts take turns, and a round of them all takes at most this share of a lease.
NEWS_SECONDS = 1.0
MOST_OUT_OF_TURN = 1000


class Leases:
    def __init__(
        self,
        committer: Committer,
        threads: Threads,
        hands: Hands,
        stragglers: Stragglers,
        lease: int,
        trusted: float,
        count_events: Callable[[Collection[str]], dict[str, int]],
    ) -> None:
        """`trusted` is the share of a lease for which a claim is believed without asking again."""
        self._count_events = count_events
        self._turned_at = self._looked_at = time.monotonic()
        self.on_beat: Callable[[], object] = bool
        """The heartbeat's thread also calls this, which must be quick."""
        self._committer, self._hands, self._stragglers = committer, hands, stragglers
        self._lease, self._trusted = lease, trusted / SECOND
        self._interval = min(RENEW_SECONDS, lease / SECOND / 8)
        self._renewing: set[Context] = set()
        self._heartbeat = threads.loop("heartbeat", self._renew_all, self._interval)
        self._heartbeat.poke()

    def claims(self) -> tuple[list[ClaimId], list[ClaimId]]:
        """Return every claim of this process, and then those of them whose outcome only waits to be committed."""
        hands = self._hands.all()
        waiting = [attempt for hand in hands for attempt in hand.waiting.copy()]
        begun = [(hand, context) for hand in hands for context in hand.uncommitted.copy()]
        ended = [context.claim for hand, context in begun if context is not hand.running]
        running = [context.claim for _, context in begun] + [context.claim for context in self._stragglers.running()]
        return _ids(waiting + running), _ids(ended)

    def trusted_for(self, claim: Attempt) -> float:
        """Return for how many seconds a claim is sure not to lapse after it was granted or renewed."""
        return self._trusted * (self._lease if claim.timeout is None else min(self._lease, TIMEOUT_GRACE))

    def confirm(self, context: Context) -> None:
        """Ask whether a claim is still wanted, and wait for the answer."""
        asked_at = time.monotonic()
        [renewal] = self._committer.call_many([self._renewal(context)], patient=True)
        self._renewed(context, asked_at, renewal)

    def renew(self, context: Context, event: str | None = None, then: Callable[[], object] = bool) -> None:
        asked_at = time.monotonic()
        if event is not None and (transaction := context.transaction):
            transaction.storing.append(stored := threading.Event())
            then = stored.set

        def done(renewal: Renewal | Exception) -> None:
            self._renewed(context, asked_at, renewal)
            then()

        self._committer.submit(Ticket(self._renewal(context, event), done, patient=True))

    def _renewal(self, context: Context, event: str | None = None) -> Renew:
        claim = context.claim
        # Above READ COMMITTED, a write to the run would make the task's own transaction fail when it commits.
        lease = 0 if context.transaction else self._lease
        return Renew(claim.run_id, claim.seq, claim.token, lease, context.progress, event)

    def _renew_all(self) -> None:
        self.on_beat()
        old = time.monotonic() - self._interval
        begun = [context for hand in self._hands.open.copy() for context in hand.uncommitted.copy()]
        due = [context for context in begun if context.began < old and not context.lost]
        self._renew_each([*due, *self._stragglers.running()])
        self._renew_awaited(old)

    def _renew_each(self, contexts: Collection[Context]) -> None:
        for context in contexts:
            if context not in self._renewing:
                self._renewing.add(context)
                self.renew(context)

    def _renew_awaited(self, old: float) -> None:
        """Thousands of async attempts cannot all be renewed at each beat. One query finds the runs that have news."""
        now = time.monotonic()
        share, self._turned_at = (now - self._turned_at) / (ROUND_SHARE * self._lease / SECOND), now
        begun = (context for hand in self._hands.awaited.copy() for context in hand.uncommitted.copy())
        due = [one for one in begun if isinstance(one, AsyncContext) and one.began < old and not one.lost]
        turn = heapq.nsmallest(max(FEWEST_IN_TURN, math.ceil(len(due) * share)), due, key=attrgetter("checked_at"))
        for context in turn:
            context.checked_at = now
        self._renew_each(turn)
        if len(due) > 2 * len(turn) and now - self._looked_at > NEWS_SECONDS:
            self._looked_at = now
            with suppress(Unavailable):
                self._renew_changed(due)

    def _renew_changed(self, contexts: list[AsyncContext]) -> None:
        counts = self._count_events({context.claim.run_id for context in contexts})
        changed = [context for context in contexts if context.events_seen != counts.get(context.claim.run_id, 0)]
        changed = heapq.nsmallest(MOST_OUT_OF_TURN, changed, key=attrgetter("events_seen"))
        for context in changed:
            context.events_seen = counts.get(context.claim.run_id, 0)
        self._renew_each(changed)

    def _renewed(self, context: Context, asked_at: float, renewal: Renewal | BaseException) -> None:
        self._renewing.discard(context)
        if renewal is Renewal.LOST:
            context.lost = True
            self._stragglers.forget(context)
            context.give_up()
        elif renewal is Renewal.STRAGGLING:
            if not context.given_up:  # A second cancel would interrupt a coroutine's clean-up.
                context.give_up()
        elif renewal is Renewal.CANCELED:
            context.interrupt()
        elif renewal is Renewal.STOPPING:
            context.canceled = True
        elif isinstance(renewal, Renewal):
            context.trusted_until = asked_at + self.trusted_for(context.claim)

    def close(self) -> None:
        self._heartbeat.stop()


def _ids(claims: list[Attempt]) -> list[ClaimId]:
    return [(claim.run_id, claim.seq, claim.token) for claim in claims]
