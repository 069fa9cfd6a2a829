import asyncio
import inspect
import threading

import pytest

from orchestrator import Orchestrator
from orchestrator.store.connections.database import Database
from tests.aio import flows


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Each async test in this folder runs on a loop of its own."""
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    asyncio.run(
        pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters})
    )
    return True


@pytest.fixture
def unblocked(monkeypatch):
    """Fails the test if the engine takes one of its own connections on the test's loop."""
    guarded, blocks = Database._guarded, []

    def watched(*args, **kwargs):
        if threading.current_thread() is threading.main_thread() and asyncio._get_running_loop():
            blocks.append([frame.function for frame in inspect.stack(0)[1:8]])
        return guarded(*args, **kwargs)

    monkeypatch.setattr(Database, "_guarded", watched)
    yield
    assert not blocks


@pytest.fixture
def idle(database_url, unblocked):
    """An engine with no worker."""
    with Orchestrator(flows, database_url=database_url) as engine:
        yield engine
