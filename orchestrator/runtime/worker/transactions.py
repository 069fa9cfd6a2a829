"""Runs a transactional task. Its writes commit only together with an accepted outcome, so they happen exactly once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import cached_property

from msgspec.structs import replace

from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Finish, Outcome, Renew, Verdict
from orchestrator.model.commits import Commit
from orchestrator.model.errors import Unavailable
from orchestrator.model.failure import Failure, storable
from orchestrator.runtime.commit.transactor import Transactor
from orchestrator.runtime.worker import timeouts
from orchestrator.runtime.worker.async_context import Ending
from orchestrator.runtime.worker.context import Context, Transaction
from orchestrator.runtime.worker.outcomes import COMMITTED, RELEASED
from orchestrator.store.lending import AsyncLender, AsyncViewer, Lender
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
        lender: Lender | None = None,
    ) -> None:
        lender = lender or store.lending
        self._store, self._lender, self._transactor, self._lease = store, lender, transactor, lease
        self._sends, self._announce = sends, announce
        self.need_a_thread = store.database.is_sqlite or lender is not store.lending
        """Whether even an async task's transaction belongs to a thread, as SQLite's and Django's do."""

    def run(self, context: Context, call: Callable[[], Outcome]) -> Outcome:
        transaction = None
        try:
            with self._lender.transaction(keep=not timeouts.applies(context.claim)) as connection:
                # SQLite has one writer, so events cannot be stored beside this transaction, only in it or after it.
                has_one_writer = self._store.database.is_sqlite
                context.transaction = transaction = Transaction(connection, [] if has_one_writer else None)
                commit = self._save(context, transaction, call())
        except Exception as error:
            outcome = self._rolled_back(context, error, isinstance(error, Unavailable))
        else:
            self._announce(commit)
            return COMMITTED
        finally:
            context.transaction = None
        for event in (transaction and transaction.events) or ():
            context.send_event(event)
        return outcome

    async def run_async(self, context: Context, call: Callable[[], Awaitable[Ending]]) -> Outcome:
        """This is `run` for an async task on PostgreSQL."""
        try:
            async with self._pool.transaction() as connection:
                assert connection.sync_connection
                context.transaction = transaction = Transaction(connection.sync_connection, None, awaited=connection)
                outcome = (await call())()
                context.on_give_up = None  # A cancellation during the commit would leave its result unknown.
                if transaction.storing:
                    await asyncio.to_thread(transaction.storing[-1].wait, EVENT_SECONDS)
                    transaction.storing.clear()
                commit = await connection.run_sync(lambda _: self._save(context, transaction, outcome))
        except asyncio.CancelledError:  # It was still waiting for a connection.
            return RELEASED
        except Exception as error:
            is_outage = isinstance(error, Unavailable) or self._store.lending.is_outage(error)
            return self._rolled_back(context, error, is_outage)
        else:
            self._announce(commit)
            return COMMITTED
        finally:
            context.transaction = None

    async def with_async_view(self, context: Context, call: Callable[[], Awaitable[Ending]]) -> Ending:
        """On SQLite, `run` holds the transaction on its thread, and the coroutine writes in it through a view."""
        transaction = context.transaction
        assert transaction
        if self._lender is not self._store.lending:  # A framework has its own way to reach the transaction.
            return await call()
        async with self._views.of(transaction.connection) as transaction.awaited:
            return await call()

    @cached_property
    def _pool(self) -> AsyncLender:
        return self._store.lending.new_async_pool()

    @cached_property
    def _views(self) -> AsyncViewer:
        return self._store.lending.new_async_views()

    def close(self) -> None:
        if "_pool" in vars(self):
            self._pool.close()

    def _rolled_back(self, context: Context, error: Exception, is_outage: bool) -> Outcome:
        if isinstance(error, _RollBack):
            return error.outcome
        if is_outage:  # If it did commit, the claim's token no longer matches, and the release is void.
            return self._after_outage(context, error, began=context.transaction is not None)
        # Examples are a deferred constraint, a conflict and an idle timeout.
        return Outcome(Verdict.ERRED, failure=self._uncommitted(error))

    def _save(self, context: Context, transaction: Transaction, outcome: Outcome) -> Commit:
        claim, connection = context.claim, transaction.connection
        error, transaction.error = transaction.error, None
        if outcome.verdict is Verdict.ERRED and error and self._lender.is_own_outage(connection, error):
            outcome = self._after_outage(context, error, began=True)
        if outcome.verdict not in (Verdict.SUCCEEDED, Verdict.HANDED_OUT):
            raise _RollBack(outcome)
        if context.given_up:  # Its writes are rolled back, so this is no late success.
            raise _RollBack(RELEASED)
        if transaction.storing:  # An event that came after the outcome would be refused.
            transaction.storing[-1].wait(EVENT_SECONDS)
        link = self._lender.link(connection)
        for event in transaction.events or ():
            self._transactor.within(link, Renew(claim.run_id, claim.seq, claim.token, self._lease, None, event))
        done = self._transactor.within(link, Finish(claim.run_id, claim.seq, claim.token, outcome), self._sends())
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
        failure, cause = Failure.of(error), self._lender.why_refused(error)
        if cause is None:
            return failure
        return replace(failure, message=storable(f"Its transaction could not be committed: {cause}"))
