"""Runs a transactional task. Its writes commit only together with an accepted outcome, so they happen exactly once."""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Finish, Outcome, Renew, Verdict
from orchestrator.model.commits import Commit
from orchestrator.model.errors import Unavailable
from orchestrator.model.failure import Failure, storable
from orchestrator.runtime.commit.transactor import Transactor
from orchestrator.runtime.worker.context import Context, Transaction
from orchestrator.runtime.worker.outcomes import COMMITTED, RELEASED
from orchestrator.store.store import Store

log = logging.getLogger("orchestrator.worker")

MOST_FREE_OUTAGES = 10
"""Each claim proves that the database works. So a task that meets an outage this often is taken to be its cause."""
EVENT_SECONDS = 5  # The wait for a task's events is bounded, because its own transaction may have locked their run.
AFTER_AN_OUTAGE = Outcome(Verdict.RELEASED, retry_in=SECOND // 4)


class _RollBack(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Transactions:
    def __init__(
        self,
        store: Store,
        transactor: Transactor,
        sends: Callable[[], bool],
        announce: Callable[[Commit], None],
        lease: int,
    ) -> None:
        self._store, self._transactor, self._lease = store, transactor, lease
        self._sends, self._announce = sends, announce

    def run(self, context: Context, call: Callable[[], Outcome]) -> Outcome:
        transaction = None
        try:
            with self._store.lending.transaction() as connection:
                # SQLite has one writer, so events cannot be stored beside this transaction, only in it or after it.
                has_one_writer = self._store.database.is_sqlite
                context.transaction = transaction = Transaction(connection, [] if has_one_writer else None)
                commit = self._save(context, transaction, call())
        except _RollBack as rolled_back:
            outcome = rolled_back.outcome
        except Unavailable as outage:  # If it did commit, the claim's token no longer matches, and the release is void.
            outcome = self._after_outage(context, outage, began=transaction is not None)
        except Exception as error:  # Examples are a deferred constraint, a conflict and an idle timeout.
            outcome = Outcome(Verdict.ERRED, failure=self._uncommitted(error))
        else:
            self._announce(commit)
            return COMMITTED
        finally:
            context.transaction = None
        for event in (transaction and transaction.events) or ():
            context.send_event(event)
        return outcome

    def _save(self, context: Context, transaction: Transaction, outcome: Outcome) -> Commit:
        claim, connection = context.claim, transaction.connection
        error, transaction.error = transaction.error, None
        if outcome.verdict is Verdict.ERRED and error and self._store.lending.is_own_outage(connection, error):
            outcome = self._after_outage(context, error, began=True)
        if outcome.verdict is not Verdict.SUCCEEDED:
            raise _RollBack(outcome)
        if context.given_up:  # Its writes are rolled back, so this is no late success.
            raise _RollBack(RELEASED)
        if transaction.storing:  # An event that came after the outcome would be refused.
            transaction.storing[-1].wait(EVENT_SECONDS)
        for event in transaction.events or ():
            self._transactor.within(connection, Renew(claim.run_id, claim.seq, claim.token, self._lease, None, event))
        done = self._transactor.within(connection, Finish(claim.run_id, claim.seq, claim.token, outcome), self._sends())
        if not done.replies[0].accepted:
            raise _RollBack(RELEASED)
        return done.commit

    def _after_outage(self, context: Context, error: BaseException, began: bool) -> Outcome:
        claim = context.claim
        if began and claim.token - claim.number >= MOST_FREE_OUTAGES:
            return Outcome(Verdict.ERRED, failure=Failure.of(error))
        if began:
            where = {"workflow_id": claim.workflow_id, "node": claim.node, "attempt": claim.number}
            log.warning("%s lost its transaction to an outage, and will run again.", claim.action, extra=where)
        return AFTER_AN_OUTAGE

    def _uncommitted(self, error: Exception) -> Failure:
        failure, cause = Failure.of(error), self._store.lending.why_refused(error)
        if cause is None:
            return failure
        return replace(failure, message=storable(f"Its transaction could not be committed: {cause}"))
