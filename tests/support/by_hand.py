"""Plays the workers' part, so that a test chooses the order of claims and outcomes."""

from contextlib import contextmanager, suppress
from datetime import timedelta

from orchestrator.authoring.registry import Registry
from orchestrator.client import starts
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Claim, Claimant, Finish, Outcome, Verdict
from orchestrator.model.failure import Failure
from orchestrator.model.state import State
from orchestrator.runtime.clock import Clock
from orchestrator.runtime.commit.transactor import Transactor
from orchestrator.store import loading
from orchestrator.store.access import Access
from orchestrator.store.connections.database import Database
from orchestrator.store.store import Store

CLAIMANT = Claimant("by hand", 10**9, None, {"do"}, ())
OUTCOMES = {
    State.SUCCEEDED: Outcome(Verdict.SUCCEEDED, '"done"'),
    State.SKIPPED: Outcome(Verdict.SKIPPED),
    State.FAILED: Outcome(Verdict.FAILED, failure=Failure("Fail", "by hand")),
}


class _RollBack(Exception):
    pass


def start_command(call, **options):
    return starts.from_step(Registry(), call, options)


class ByHand:
    def __init__(self, call=None, database=None, clock=None):
        self.database, self.clock = database or Database("sqlite://"), clock or Clock()
        self.store = Store(Access(self.database))
        self.transactor = Transactor(self.store, self.clock, lambda: True)
        self.run_id = None if call is None else self.start(call)

    @classmethod
    def on(cls, database_url, call=None):
        """One with connections of its own to a real database, as another process would have. Close it after use."""
        return cls(call, Database(database_url))

    def close(self):
        self.database.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def jump(self, duration):
        self.clock.skew += duration // timedelta.resolution

    def start(self, call):
        return self.commit(start_command(call)).run_id

    def commit(self, command):
        return self.commit_all([command])[0]

    @contextmanager
    def uncommitted(self, command):
        """Apply a command in a transaction, which stays open until the block ends, and is then rolled back."""
        with suppress(_RollBack), self.database.write() as connection:
            yield self.transactor.within(connection, command, confined=False).replies[0]
            raise _RollBack

    def commit_all(self, commands):
        done = self.transactor.commit(commands)
        self.transactor.cache.remember(done.commit)
        return done.replies

    def nodes(self):
        with self.database.read() as connection:
            return {node.spec.name: node for node in loading.nodes_between(connection, self.run_id, 1)}

    def node(self, run_id, seq):
        return self.store.runs.nodes_between(run_id, seq, seq)[0]

    def set_aside(self, name, reason):
        """Do what a reaper does with a node that it cannot handle."""
        now = self.clock.now()
        self.store.due_work.set_aside((self.run_id, self.nodes()[name].seq), now, now + 60 * SECOND, reason)

    def run(self):
        with self.database.read() as connection:
            return loading.find_run(connection, self.run_id, None)

    def ready(self):
        return sorted(name for name, node in self.nodes().items() if node.state is State.READY)

    def claim(self, name):
        attempts = self.commit(Claim([(self.run_id, self.nodes()[name].seq)], CLAIMANT)).attempts
        return attempts[0] if attempts else None

    def finish(self, attempt, state=State.SUCCEEDED):
        return self.commit(Finish(attempt.run_id, attempt.seq, attempt.token, OUTCOMES[state])).accepted

    def do(self, name, state=State.SUCCEEDED):
        assert self.finish(self.claim(name), state)
