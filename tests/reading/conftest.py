import pytest

from orchestrator import Orchestrator
from tests.reading import flows


@pytest.fixture(autouse=True)
def calls():
    flows.calls.clear()
    flows.broken.clear()
    flows.release.clear()
    return flows.calls


@pytest.fixture
def engine(database_url):
    """An eager engine on each kind of database."""
    with Orchestrator(flows, eager=True, database_url=database_url) as engine:
        yield engine


@pytest.fixture
def memory():
    with Orchestrator(flows, eager=True) as engine:
        yield engine
