import pytest

from orchestrator_web import create_app


@pytest.fixture(autouse=True)
def _own_samples_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def serve(workflows):
    """Gives an HTTP client for a sample's routes, on the test's sandbox."""

    def client(sample):
        workflows.load(sample)
        return create_app(workflows).test_client()

    return client
