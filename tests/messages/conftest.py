import pytest

from orchestrator import Orchestrator


@pytest.fixture
def engine(request):
    """An eager engine with the test module's workflows."""
    with Orchestrator(request.module, eager=True) as engine:
        yield engine


@pytest.fixture
def stored(request, database_url):
    """The same, on each kind of real database."""
    with Orchestrator(request.module, eager=True, database_url=database_url) as engine:
        yield engine
