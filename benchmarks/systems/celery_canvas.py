"""Celery's own chains and chords on Redis. Nothing here survives a crash."""

import os
from contextlib import ExitStack

from celery import Celery, chain, chord

from benchmarks import steps
from benchmarks.clients import IN_FLIGHT, TIMEOUT_SECONDS, Client
from tests.support.processes import Processes
from tests.support.services import Redis

app = Celery("canvas")
app.conf.update(broker_pool_limit=IN_FLIGHT, worker_prefetch_multiplier=IN_FLIGHT)

increment = app.task(steps.increment)
increment_unstored = app.task(steps.increment, name="increment_unstored", ignore_result=True)
checksum = app.task(steps.checksum)


class CanvasClient(Client):
    def chain(self, steps: int, value: int) -> int:
        links = [*(increment_unstored.s() for _ in range(steps - 1)), increment.s()]
        return chain(links).delay(value).get(timeout=TIMEOUT_SECONDS, follow_parents=False)

    def fan_out(self, values: list[int]) -> int:
        joined = chord([increment.s(value) for value in values])(checksum.s())
        return joined.get(timeout=TIMEOUT_SECONDS, follow_parents=False)


def served(stack: ExitStack, processes: Processes) -> Client:
    url = stack.enter_context(Redis()).url
    os.environ.update(CELERY_BROKER_URL=url, CELERY_RESULT_BACKEND=url)
    app.set_default()
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    # A solo worker for each core is faster than one prefork worker.
    for number in range(os.cpu_count() or 1):
        processes.celery("-A", __name__, "worker", "--pool=solo", f"--hostname=worker{number}", *quiet)
    return CanvasClient()
