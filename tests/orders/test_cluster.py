"""A worker for each service, beat and web, as processes on PostgreSQL and Redis."""

import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from orchestrator_samples import TIME_SCALE
from tests.orders.paths import ENDPOINTS, HAPPY, NEVER_SHIPPED, PATHS, SERVICES, reset_and_pay, status
from tests.support.processes import Processes
from tests.support.waiting import eventually
from tests.web.serving import connect

SCALE = "0.05"  # 3 s to pay, 6 s to deliver, 30 s for a whole order


@contextmanager
def running(processes, settings, workers):
    env = {**settings, "ORCHESTRATOR_NAMESPACE": f"test{uuid.uuid4().hex[:12]}", TIME_SCALE: SCALE}
    started = [processes.orchestrator("worker", *modules, env=env) for modules in workers]
    beat = processes.orchestrator("beat", env=env)
    web = processes.orchestrator("web", ENDPOINTS, "--port", 0, env=env)
    for worker in started:
        worker.wait_for_output("The worker is ready.")
    beat.wait_for_output("Beat is ready.")
    with connect(web) as http:
        yield SimpleNamespace(http=http, workers=started)


@pytest.fixture(scope="module")
def shop(postgres, redis, tmp_path_factory):
    """All orders are placed at once, so that their waits overlap."""
    settings = {"ORCHESTRATOR_DATABASE_URL": postgres.new_database(), "ORCHESTRATOR_BROKER_URL": redis.url}
    with (
        Processes(tmp_path_factory.mktemp("shop")) as processes,
        running(processes, settings, [[service] for service in SERVICES]) as cluster,
    ):
        for path in (NEVER_SHIPPED, *PATHS.values()):
            path.drive(cluster.http)
        cluster.http.post("/place-order", json={"orderId": "2003"})
        yield cluster


def test_a_reset_order_is_paid_without_a_second_order_placed_email(shop):
    reset_and_pay(shop.http, "2003")
    assert shop.workers[1].output.count("sendOrderPlacedNotification 2003") == 1


@pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)
def test_an_order_takes_its_path(shop, path):
    path.check(shop.http)


def test_each_activity_runs_in_its_own_service(shop):
    PATHS["lost and refunded"].check(shop.http)
    for service, line in enumerate(["sendOrderCancelledNotification 2009", "refundPayment 2009", "2009 -> false"], 1):
        assert [index for index, worker in enumerate(shop.workers) if line in worker.output] == [service]


@pytest.mark.parametrize(("verb", "order", "ending"), [("cancel", 9100, "CANCELED"), ("terminate", 9200, "TERMINATED")])
def test_stopping_an_order_stops_its_consignment(shop, verb, order, ending):
    http = shop.http
    http.post("/place-order", json={"orderId": order})
    http.post(f"/payment?orderId={order}")
    eventually(lambda: http.get(f"/workflows/consignment-{order}").is_success)
    assert http.post(f"/{verb}?workflowId=order-{order}").is_success
    assert status(http, f"order-{order}") == status(http, f"consignment-{order}") == ending


def test_web_checks_a_start_against_what_the_workers_recorded(shop):
    misspelt = shop.http.post("/trigger-workflow", json={"workflowType": "OrderWorkfow"})
    assert (misspelt.status_code, "'OrderWorkflow'" in misspelt.json()["detail"]) == (400, True)
    wrong = shop.http.post("/trigger-workflow", json={"workflowType": "OrderWorkflow", "input": {"orderId": "x"}})
    assert (wrong.status_code, wrong.json()["field"]) == (400, "request.orderId")
    assert shop.http.get("/health").json()["status"] == "ok"


def test_an_order_completes_with_rabbitmq_as_the_broker(processes, postgres_url, rabbitmq, redis):
    settings = {
        "ORCHESTRATOR_DATABASE_URL": postgres_url,
        "ORCHESTRATOR_BROKER_URL": rabbitmq.url,
        "ORCHESTRATOR_BUS_URL": redis.url,
    }
    with running(processes, settings, [SERVICES[:2], SERVICES[2:]]) as cluster:
        HAPPY.drive(cluster.http)
        HAPPY.check(cluster.http)


def test_an_order_that_is_never_shipped_times_out(shop):
    NEVER_SHIPPED.check(shop.http)
    assert status(shop.http, f"consignment-{NEVER_SHIPPED.order_id}") == "CANCELED"
