"""The Django shop: its own tests, and the whole of it on PostgreSQL under `celery worker`."""

import httpx
import psycopg

from orchestrator import Orchestrator, Status
from tests.django.conftest import libpq_env
from tests.support.ports import free_port
from tests.support.processes import ROOT, SCRIPTS
from tests.support.waiting import eventually

SHOP = "orchestrator_samples.django_shop"
CARDS = ["visa", "visa", "declined"] * 8


def test_its_own_tests_pass(processes):
    done = processes.run(SCRIPTS / "pytest", "-p", "no:cacheprovider", ROOT / "handlers" / SHOP.replace(".", "/"))
    assert done.returncode == 0


def test_orders_and_billing_come_through_a_restart_of_the_database(processes, own_postgres, own_redis):
    url, address = own_postgres.url, f"127.0.0.1:{free_port()}"
    env = {
        **libpq_env(url),
        "SHOP_DATABASE": "postgres",
        "SHOP_BROKER_URL": own_redis.url,
        "ORCHESTRATOR_LEASE_SECONDS": "3",
    }

    def rows(statement):
        with psycopg.connect(url) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def place(card):
        form = {"email": "ada@example.com", "product": "mug", "quantity": 2, "card": card}
        return httpx.post(f"http://{address}/orders", data=form, timeout=30).raise_for_status().json()["id"]

    assert processes.python("-m", SHOP, "migrate", env=env).wait() == 0
    rows("INSERT INTO store_product VALUES ('mug', 900, 100)")
    rows("INSERT INTO store_subscription (email, cents, active) SELECT 'a@b.c', n, n > 1 FROM generate_series(1, 5) n")
    worker = processes.celery("-A", SHOP, "worker", "--concurrency=2", "--without-mingle", "-l", "INFO", env=env)
    processes.python("-m", SHOP, "runserver", address, "--noreload", env=env).wait_for_output(address)
    worker.wait_for_output("ready.")

    # Some orders are paid and wait for the warehouse, and the others are stopped inside their transactional step.
    orders = {place(card): card for card in CARDS[:12]}
    eventually(lambda: rows("SELECT count(*) FROM store_charge") == [(8,)])
    with psycopg.connect(url) as holder:
        holder.execute("SELECT FROM store_product FOR NO KEY UPDATE")
        orders |= {place(card): card for card in CARDS[12:]}
        eventually(lambda: rows("SELECT 1 FROM pg_locks WHERE NOT granted"))
        own_postgres.restart()
        holder.close()

    for order_id in (order_id for order_id, card in orders.items() if card == "visa"):
        httpx.post(f"http://{address}/orders/{order_id}/packed", timeout=30).raise_for_status()
    with Orchestrator(__name__, database_url=url) as engine:
        engine.schedules.run_now("monthly-billing")
        eventually(lambda: engine.count(status="running") == 0, 90)
        counts = engine.counts_by_status()
    assert (counts[Status.COMPLETED], counts[Status.FAILED]) == (16 + 1, 8)
    assert dict(rows("SELECT status, count(*) FROM store_order GROUP BY 1")) == {"shipped": 16, "canceled": 8}
    assert rows("SELECT stock FROM store_product") == [(100 - 2 * 16,)]
    assert rows("SELECT count(*), sum(cents) FROM store_charge WHERE NOT refunded") == [(16, 16 * 1800)]
    assert rows("SELECT cents FROM store_invoice ORDER BY 1") == [(2,), (3,), (4,), (5,)]
    assert all(f"Your order {order_id}\n" in worker.output for order_id, card in orders.items() if card == "visa")
    assert worker.running
