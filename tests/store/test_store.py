"""What the `Store` does for all of its methods."""

import psycopg
import pytest

from orchestrator import Orchestrator, Unavailable
from orchestrator.model.fleet import Duty, Presence
from tests.reading import flows


def test_a_read_ends_at_its_deadline_and_the_next_one_works(postgres_url):
    with Orchestrator(flows, database_url=postgres_url) as engine, psycopg.connect(postgres_url) as other:
        store = engine.runtime.store
        store.check()
        other.execute("LOCK TABLE orchestrator_nodes")
        for read in (lambda store: store.workload.depths(), lambda store: store.due_work.oldest_by_waitlist()):
            with pytest.raises(Unavailable, match="in time"):
                read(store.within(0.1))
        other.rollback()
        assert not store.within(30).workload.depths()


def test_the_writes_of_a_transaction_commit_together_or_not_at_all(database_url):
    with Orchestrator(flows, database_url=database_url) as engine:
        store = engine.runtime.store
        with pytest.raises(KeyError), store.transaction() as transaction:
            transaction.fleet.put_presence(Presence("one", Duty.WORKER, 0, 0, 0))
            assert transaction.fleet.presences()
            raise KeyError
        assert store.fleet.presences() == []
