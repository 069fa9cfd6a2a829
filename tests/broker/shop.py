"""A project's own Celery app, with the settings that a test gives it."""

import json
import os

from celery import Celery

from orchestrator import Orchestrator
from tests.broker import flows
from tests.support.ledger import hold_until, record

app = Celery("shop")
app.conf.update(json.loads(os.environ["SHOP_SETTINGS"]))


@app.task(name="shop.wait", acks_late=True)
def wait(name):
    record("began", name=name)
    try:
        hold_until("go")
    except BaseException as error:
        record("stopped", name=name, by=type(error).__name__)
        raise
    record("ended", name=name)


engine = Orchestrator(flows, celery=app)
