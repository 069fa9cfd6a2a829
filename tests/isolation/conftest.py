import pytest

from orchestrator import Orchestrator
from tests.isolation import flows


@pytest.fixture
def file_url(tmp_path):
    return f"sqlite:///{tmp_path / 'runs.db'}"


@pytest.fixture
def live(file_url):
    with Orchestrator(flows, database_url=file_url) as engine, engine.running(concurrency=4):
        yield engine


@pytest.fixture(params=["eager", "one thread"])
def engine(request, file_url):
    """Either kind runs every attempt on the same thread, which is where one could leak into the next."""
    options = {"eager": True} if request.param == "eager" else {"database_url": file_url}
    with Orchestrator(flows, **options) as engine, engine.running(concurrency=1):
        yield engine
