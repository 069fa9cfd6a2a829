import pytest
from celery import Celery


@pytest.fixture
def app():
    with Celery("shop", broker="memory://localhost", set_as_current=False) as app:
        yield app
