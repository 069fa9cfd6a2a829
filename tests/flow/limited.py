"""Workflows under limits, which worker processes load too."""

import os
import random
import signal
import time

from orchestrator import Fail, Limit, Node, Rate, Retry, Skip, Start, current, each, graph, seconds, task
from tests.faults.checker import record_attempt
from tests.support.ledger import hold_until, record

LIMIT = 3
RATE = 20


@task(limit=Limit(LIMIT), retry=Retry(attempts=2, delay=seconds(0.01)))
def guarded(n: int, route: str) -> None:
    record_attempt()
    record("enter", n=n, route=route)
    try:
        if route == "hold":
            hold_until("release")
        time.sleep(random.uniform(0, 0.03))
        if route == "stall" and current().attempt == 1:
            hold_until("never")
        if route == "crash" and current().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if route in ("err", "fail", "skip"):
            raise {"err": ValueError, "fail": Fail, "skip": Skip}[route](route)
    finally:
        record("leave", n=n)


@graph
def guarding(start: Start, n: int, route: str) -> None:
    start.then(guarded(n, route))


@task(limit=Limit(1, key="{key}"))
def keyed(key: str, n: int) -> int:
    record("keyed", key=key, n=n)
    if key == "hot":
        hold_until("release")
    return n


@graph
def on_key(start: Start, key: str, count: int) -> Node[list[int]]:
    return start.then(each(range(count), lambda n: keyed(key, n)))


@task(rate=Rate(RATE, per=seconds(0.5)))
def paced(n: int) -> None:
    record("paced")


@graph
def pacing(start: Start, n: int) -> None:
    start.then(paced(n))


@task
def mark(label: str) -> None:
    record("mark", label=label)
    if label == "blocker":
        hold_until("release")


@graph
def marking(start: Start, label: str) -> None:
    start.then(mark(label))
