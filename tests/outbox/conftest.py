import uuid

import pytest

from orchestrator.runtime.maintenance import relay


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(relay, "RETRY", 100_000)


@pytest.fixture
def name():
    """For an exchange or a queue, because tests share their brokers."""
    return f"news-{uuid.uuid4().hex}"
