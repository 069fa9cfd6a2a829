"""A handler may ask to be tried later, and may have to show that it is alive."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from orchestrator import Invalid, Rate, Retry, RetryAfter, RunFailed, Status, current, hours, minutes, seconds, task

ONCE = Retry(attempts=1)


def test_it_waits_as_long_as_asked_at_no_cost_in_attempts(workflows):
    seen = []

    @task(retry=ONCE)
    async def call() -> int:
        seen.append(workflows.now)
        if len(seen) < 3:
            raise ExceptionGroup("", [RetryAfter("60"), RetryAfter(hours(1))])
        return current().attempt

    assert workflows.result(call()) == 1
    assert hours(2) <= seen[2] - seen[0] < hours(2) + minutes(1)


def test_a_step_that_was_only_postponed_is_not_in_doubt(workflows):
    @task
    def refund() -> None: ...

    @task(undo=refund)
    def charge() -> None:
        raise RetryAfter(hours(1))

    run = workflows.start(charge())
    assert "attempt 1 of charge at" in run.describe().waiting_for
    run.cancel()
    assert (run.describe().status, run.describe().in_doubt) == (Status.CANCELED, [])


@pytest.mark.parametrize("pause_key", [True, False])
def test_it_can_hold_its_rates_key_and_no_other(workflows, pause_key):
    began, starts = workflows.now, []

    @task(rate=Rate(100, per=hours(1), key="{tenant}"))
    def call(tenant: str, n: int) -> None:
        starts.append((tenant, workflows.now - began))
        if (n, len(starts)) == (1, 2):
            raise RetryAfter(minutes(30), pause_key=pause_key)

    runs = workflows.start_many([call("a", n) for n in range(4)])
    workflows.advance(minutes(1))
    runs += [workflows.start(call("a", 9)), workflows.start(call("b", 9))]
    for run in runs:
        run.result()

    early = [tenant for tenant, at in starts if at < minutes(30)]
    assert (early.count("a"), early.count("b"), len(starts)) == (2 if pause_key else 5, 1, 7)


def test_a_delay_is_read_as_people_give_it():
    soon = datetime.now(UTC) + hours(1)
    for delay in (hours(1), 3600, 3600.0, " 3600 ", soon, format_datetime(soon, usegmt=True)):
        assert minutes(58) < RetryAfter(delay).delay <= hours(1)
    assert RetryAfter(-5).delay == RetryAfter(soon - hours(2)).delay < timedelta(seconds=1)
    for wrong in (None, "soon", "nan", True, soon.replace(tzinfo=None)):
        with pytest.raises(Invalid, match="RetryAfter takes"):
            RetryAfter(wrong)


@task(heartbeat=seconds(0.5), retry=ONCE)
def on_a_thread(beats: int, hangs: bool) -> int:
    for beat in range(beats):
        threading.Event().wait(0.01)
        current().heartbeat(beat)
    while hangs and not current().canceled:
        threading.Event().wait(0.01)
    return beats


@task(heartbeat=seconds(0.5), retry=ONCE)
async def on_the_loop(beats: int, hangs: bool) -> int:
    for beat in range(beats):
        await asyncio.sleep(0.01)
        current().heartbeat(beat)
    if hangs:
        await asyncio.Event().wait()
    return beats


@pytest.mark.parametrize("work", [on_a_thread, on_the_loop])
def test_an_attempt_lives_while_it_beats_and_no_longer_than_its_timeout(workflows, work):
    assert workflows.result(work(60, hangs=False)) == 60
    with pytest.raises(RunFailed, match=r"no heartbeat for 0\.1 s"):
        workflows.result(work(1, hangs=True).options(heartbeat=seconds(0.1)))
    with pytest.raises(RunFailed, match="longer than its timeout"):
        workflows.result(work(20, hangs=True).options(timeout=seconds(0.1)))
