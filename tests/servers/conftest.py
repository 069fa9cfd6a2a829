from contextlib import ExitStack, closing

import psycopg
import pytest

from orchestrator import Orchestrator
from orchestrator.store.connections.database import Database
from tests.servers import flows


@pytest.fixture(params=["direct", "pooled"])
def url(request, postgres_url):
    """The database of `postgres_url`, reached in each way."""
    return postgres_url if request.param == "direct" else request.getfixturevalue("pooled_url")


@pytest.fixture
def sql(postgres_url):
    """Runs a statement as the superuser. `{database}` stands for the name of the test's database."""

    def run(statement):
        with psycopg.connect(postgres_url, autocommit=True) as connection:
            cursor = connection.execute(statement.format(database=connection.info.dbname))
            return cursor.fetchall() if cursor.description else None

    return run


@pytest.fixture
def running(postgres_url):
    """`running(url)` gives an engine with a worker and a reaper in this process."""
    flows.calls.clear()
    with ExitStack() as stack:

        def start(url, **settings):
            engine = stack.enter_context(Orchestrator(flows, database_url=url, **settings))
            stack.enter_context(engine.running())
            return engine

        yield start


@pytest.fixture
def database_at(postgres_url):
    """`database_at(url)` gives a `Database` whose lease is so short that it soon asks about a quiet connection."""
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(closing(Database(url, lease_seconds=1)))
