"""Plays the workers' part, so that a test chooses the order of claims and outcomes."""

from contextlib import closing, contextmanager, suppress

from orchestrator.authoring.registry import Registry
from orchestrator.client import starts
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
    def __init__(self, call=None, database=None):
        self.database = database or Database("sqlite://")
        self.transactor = Transactor(Store(Access(self.database)), Clock(), lambda: True)
        self.run_id = None if call is None else self.start(call)

    @classmethod
    @contextmanager
    def on(cls, database_url, call=None):
        """One with connections of its own to a real database, as another process would have."""
        with closing(Database(database_url)) as database:
            yield cls(call, database)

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
