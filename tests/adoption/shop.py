"""A project that had Celery tasks before it had workflows."""

import os

from celery import Celery

from orchestrator import Orchestrator, Steps, script, task
from tests.support.ledger import record

app = Celery("shop", broker=os.environ["SHOP_BROKER"], backend=os.environ["SHOP_BROKER"], set_as_current=False)
app.conf.update(
    task_default_queue="shop",
    broker_transport_options={"global_keyprefix": os.environ["SHOP_PREFIX"]},
    result_backend_transport_options={"global_keyprefix": os.environ["SHOP_PREFIX"]},
)


@app.task(bind=True, name="shop.bill", shared=False)
def bill(self, amount):
    record("bill", amount=amount, retries=self.request.retries)
    if not self.request.retries:
        raise self.retry(countdown=0)
    return amount * 2


bill_step = task(bill)


@script
def billing(amount: int) -> Steps[int]:
    return (yield from bill_step((yield from bill_step(amount))))


@app.task(name="shop.render", shared=False)
def render():
    return os.environ.get("SHOP_ROLE")


render_step = task(render)
app.conf.task_routes = {"shop.render": {"queue": "graphics"}}


@script
def rendering() -> Steps[str]:
    return (yield from render_step())


engine = Orchestrator(__name__, celery=app)
