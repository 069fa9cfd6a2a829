import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import Invalid, NotFound, Refused, StillRunning, graph, seconds
from tests.messages.flows import account, close, deposit, withdraw


@graph
def plain(start):
    start.then(close.wait())


def test_it_starts_the_run_or_joins_the_open_one_and_gives_the_reply(stored):
    first = stored.start(account("ada"), update=withdraw, payload=30)
    second = stored.start(account("ada"), update=withdraw, payload=30)
    assert (first.created, first.reply(), second.created, second.reply()) == (True, 70, False, 40)
    with pytest.raises(Refused, match="Only 40"):
        stored.start(account("ada"), update=withdraw, payload=50).reply()


def test_a_repeated_key_gets_the_first_reply_even_after_the_close(engine):
    def start(**options):
        return engine.start(account("ada"), idempotency_key="k", **options)

    assert start(update=withdraw, payload=30).reply() == 70
    engine.run("account-ada").signal(close)
    assert start(update=withdraw, payload=30).reply() == 70
    with pytest.raises(NotFound, match="no such update"):
        start(update="refund", payload=30).reply()


def test_many_callers_at_once_start_one_run_and_each_gets_its_own_reply(embedded):
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: embedded.start(account("ada"), update=withdraw, payload=1), range(20)))
    assert sorted(run.reply(seconds(30)) for run in runs) == list(range(80, 100))
    assert sum(run.created for run in runs) == 1

    async def awaited():
        return await (await embedded.aio.start(account("ada"), update=withdraw, payload=1)).reply()

    assert asyncio.run(awaited()) == 79


def test_a_reply_that_is_late_can_be_fetched_by_its_key(engine):
    run = engine.start(account("ada"))
    run.pause()
    joined = engine.start(account("ada"), update=withdraw, payload=1)
    with pytest.raises(StillRunning, match="paused"):
        joined.reply(seconds(1))
    run.resume()
    assert run.update(withdraw, 1, idempotency_key=joined.update_key) == joined.reply() == 99


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (lambda: account("ada"), {"update": withdraw, "payload": "much"}, "payload of signal 'withdraw'"),
        (lambda: account("ada"), {"update": withdraw, "signal": close}, "not both"),
        (lambda: account("ada"), {"update": deposit, "payload": 1}, "Give it as signal="),
        (lambda: account("ada"), {"signal": withdraw, "payload": 1}, "Give it as update="),
        (plain, {"update": withdraw, "payload": 1}, "Only a script"),
    ],
)
def test_a_mistake_starts_nothing(engine, call, options, message):
    with pytest.raises(Invalid, match=message):
        engine.start(call(), **options)
    assert engine.count() == 0


def test_over_http(http):
    def post(amount):
        body = {"workflowType": "account", "input": {"name": "ada"}, "update": "withdraw", "payload": amount}
        return http.post("/trigger-workflow?wait=0", json=body)

    answer = post(30)
    assert (answer.status_code, answer.json["result"], answer.json["created"]) == (200, 70, True)
    assert post(80).status_code == 422
    http.post("/pause?workflowId=account-ada")
    late = post(1)
    http.post("/resume?workflowId=account-ada")
    key = {"Idempotency-Key": late.json["idempotencyKey"]}
    again = http.post("/workflows/account-ada/updates/withdraw", json=1, headers=key)
    assert (late.status_code, again.json["result"]) == (202, 69)


def test_from_the_command_line(cli):
    assert cli("start", "account", '{"name": "ada"}', "--update", "withdraw", "--payload", "30") == (0, 70)
