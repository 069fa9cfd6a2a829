import asyncio

import pytest

from orchestrator import Conflict, Invalid, StillRunning, continue_as_new, current_script, days, hours, script, seconds
from tests.messages.flows import account, close, countdown, deposit


@script
def relay(leg: int):
    current_script().publish("leg", leg)
    yield hours(1)
    if leg < 3:
        yield from continue_as_new(relay(leg + 1))


def test_a_wait_in_a_test_skips_just_as_far_as_the_value(engine):
    run = engine.start(countdown(5))
    with pytest.raises(StillRunning, match="does not have a 'left' yet"):
        run.query("left", wait=seconds(1))
    assert run.query("left", wait=days(1)) == 5
    assert run.query("left", wait=days(1), until=lambda left: left < 4) == 3
    assert run.query("left", wait=days(1), until=2) == 2
    assert run.query(wait=days(1), until="done") == "done"


def test_a_wait_follows_continue_as_new_and_ends_with_the_last_run(engine):
    run = engine.run(engine.start(relay(1)).workflow_id)
    assert run.query("leg", wait=days(1), until=3) == 3
    with pytest.raises(Conflict, match=r"ended COMPLETED without a 'legs'.*'leg'"):
        run.query("legs", wait=days(1))
    with pytest.raises(Invalid, match="for how long"):
        run.query("leg", until=3)


def test_a_waiter_is_woken_by_the_value(embedded):
    async def wait_and_deposit():
        run = await embedded.aio.start(account("ada"))
        waiting = asyncio.create_task(run.query("balance", wait=seconds(30), until=lambda balance: balance > 102))
        for _ in range(3):
            assert not waiting.done()
            await run.signal(deposit, 1)
        return await waiting

    assert asyncio.run(wait_and_deposit()) == 103


def test_over_http_and_from_the_command_line(engine, http, cli):
    run = engine.start(countdown(2), id="count")
    assert http.get("/workflows/count/query?name=left&wait=1").status_code == 202
    assert cli("query", "count", "left", "--wait", "1s")[0] == 6
    assert cli("query", "count", "left", "--wait", "1d", "--until", "1") == (0, 1)
    assert http.get("/workflows/count/query?name=left&wait=1&until=1").json["result"] == 1
    assert cli("query", "count", "--wait", "1d", "--until", "done") == (0, "done")
    run.signal(close)
    assert http.get("/workflows/count/query?wait=1&until=counting").status_code == 409
