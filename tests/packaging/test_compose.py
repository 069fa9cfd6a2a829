"""docker-compose.yml, checked without a Docker engine: its own commands run as local processes."""

import re
import signal

import httpx
import pytest
import yaml

from orchestrator.settings import PREFIX, Settings
from tests.support.ports import free_port
from tests.support.processes import ROOT
from tests.support.waiting import eventually

SOURCE = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(SOURCE)["services"]
OURS = {name: service for name, service in SERVICES.items() if "build" in service}
VARIABLE = re.compile(r"\$\{(\w+):([-?])([^}]*)\}")
TOKEN = "a-token-for-this-test"


def test_every_service_has_a_health_check():
    assert [name for name, service in SERVICES.items() if "healthcheck" not in service] == []


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.partition(":")[0] for port in ports} == {"127.0.0.1"}


def test_secrets_have_no_default_and_the_example_explains_every_variable():
    variables = {(name, rule) for name, rule, _ in VARIABLE.findall(SOURCE)}
    assert {name for name, rule in variables if rule == "?"} == {"ORCHESTRATOR_TOKEN", "CLUSTER_PASSWORD"}
    assert len({name for name, _ in variables}) == len(variables)
    example = (ROOT / "config" / "compose.env.example").read_text()
    assert [name for name, _ in variables if f"{name}=" not in example] == []


def test_a_worker_has_longer_to_stop_than_it_gives_its_tasks():
    assert min(int(service["stop_grace_period"].rstrip("s")) for service in OURS.values()) > Settings.grace_seconds


def test_the_docs_list_every_setting():
    page = (ROOT / "docs" / "deploying.md").read_text()
    assert [name for name in Settings.__annotations__ if f"| `{PREFIX}{name.upper()}`" not in page] == []


@pytest.fixture
def ports():
    return {"8080": str(free_port()), "5555": str(free_port())}


@pytest.fixture
def run_here(processes, postgres_url, own_redis, ports):
    """Starts a service's command. Only addresses change: those of the servers, and where it listens."""
    variables = {"ORCHESTRATOR_TOKEN": TOKEN, "CLUSTER_PASSWORD": "secret", "TIME_SCALE": "0.04"}
    addresses = {
        "postgresql://orchestrator:secret@postgres:5432/orchestrator": postgres_url,
        "redis://redis:6379/0": own_redis.url,
        "0.0.0.0": "127.0.0.1",
        **ports,
    }

    def local(text):
        text = VARIABLE.sub(lambda found: variables.get(found[1], found[3]), text)
        return re.sub("|".join(map(re.escape, addresses)), lambda found: addresses[found[0]], text)

    def start(service, command):
        env = {name: local(value) for name, value in service["environment"].items()}
        return processes.start(*map(local, command), env=env)

    return start


def test_its_commands_take_an_order_to_the_end_pass_their_checks_and_stop(run_here, ports):
    started = [run_here(service, service["command"]) for service in OURS.values()]
    web, flower = (f"http://127.0.0.1:{port}" for port in ports.values())
    with httpx.Client(base_url=web, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60) as shop:

        def workers():
            assert all(process.running for process in started)
            return httpx.get(f"{flower}/workers?json=1", auth=("admin", TOKEN)).json()["data"]

        eventually(lambda: len(workers()) == 4, 120, ignoring=httpx.TransportError)
        eventually(lambda: shop.get("/health").json()["status"] == "ok", ignoring=httpx.TransportError)
        assert httpx.post(f"{web}/place-order", json={"orderId": "1002"}).status_code == 401
        assert httpx.get(f"{flower}/workers").status_code == 401

        assert shop.post("/place-order", json={"orderId": "1002"}).status_code == 202
        assert shop.post("/payment?orderId=1002").status_code == 202
        assert shop.post("/shipment?orderId=1002").status_code == 202
        assert shop.post("/customer-confirm?orderId=1002").status_code == 202
        assert shop.get("/workflows/order-1002/result?wait=50").json()["status"] == "COMPLETED"
        assert shop.get("/workflows/consignment-1002/result").json()["result"] == "DELIVERED"

    distinct = {tuple(service["healthcheck"]["test"][1:]): service for service in OURS.values()}
    checks = [run_here(service, command) for command, service in distinct.items()]
    assert [check.wait() for check in checks] == [0] * len(checks)

    for process in started:
        process.signal(signal.SIGTERM)
    assert [process.wait() for process in started] == [0] * len(started)
    assert run_here(OURS["beat"], OURS["beat"]["healthcheck"]["test"][1:]).wait() == 1
