from types import SimpleNamespace

import httpx
import pytest

from orchestrator import Orchestrator
from orchestrator_web import create_app, server
from tests.web import flows


@pytest.fixture
def client_of():
    """Makes a client that calls an app directly, from an address."""

    def make(app, address="127.0.0.1", **options):
        def as_servers_call_it(environ, start_response):  # httpx leaves the path decoded, against PEP 3333
            return app({**environ, "PATH_INFO": environ["PATH_INFO"].encode().decode("latin-1")}, start_response)

        transport = httpx.WSGITransport(as_servers_call_it, remote_addr=address)
        return httpx.Client(transport=transport, **{"base_url": "http://localhost:8080", **options})

    return make


@pytest.fixture
def http(client_of):
    with Orchestrator(flows, eager=True) as engine:
        yield client_of(create_app(engine))


@pytest.fixture
def start(http):
    def started(workflow, id="w", **fields):
        answer = http.post("/trigger-workflow", json={"workflowType": workflow, "id": id, **fields})
        assert answer.status_code == 202, answer.text
        return answer.json()["runId"]

    return started


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """The real server beside an embedded worker."""
    database = f"sqlite:///{tmp_path_factory.mktemp('live') / 'live.db'}"
    with (
        Orchestrator(flows, database_url=database) as engine,
        engine.running(),
        server.listen("127.0.0.1", 0, None) as listener,
        server.serving(create_app(engine), listener) as limiter,
        httpx.Client(base_url=server.url_of(listener), timeout=30, trust_env=False) as http,
    ):
        yield SimpleNamespace(engine=engine, http=http, limiter=limiter, address=listener.getsockname())
