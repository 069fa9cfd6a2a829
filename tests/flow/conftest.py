import pytest

from orchestrator import Orchestrator
from tests.flow import flows
from tests.flow.flows import NOON
from tests.support.insides import jump_to


@pytest.fixture(autouse=True)
def seen():
    """What `flows.note` was given, in order."""
    flows.seen.clear()
    return flows.seen


@pytest.fixture
def engine():
    with Orchestrator(flows, eager=True) as engine:
        jump_to(engine, NOON)
        yield engine


@pytest.fixture
def stored(database_url):
    """An eager engine on each kind of real database."""
    with Orchestrator(flows, eager=True, database_url=database_url) as engine:
        jump_to(engine, NOON)
        yield engine
