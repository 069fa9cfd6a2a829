"""Puts a marker through every route, and finds the markers in a database."""

import re
from base64 import urlsafe_b64encode
from contextlib import closing

import pytest
from sqlalchemy import MetaData, select

from orchestrator import Refused, RunFailed, Status, hours, seconds
from orchestrator.store.connections.database import Database
from tests.encryption import flows
from tests.encryption.flows import MARKER, secret
from tests.support.waiting import eventually

OLD, NEW, WRONG = (urlsafe_b64encode(bytes([n]) * 32).decode() for n in (1, 2, 3))
PATIENCE = seconds(60)
_ROUTES = """
input context argument result undo when item progress event error outbox effect failure traceback limit rate large
child signal published emitted closure question reply refusal crash next returned awaited note default debounce
slot schedule scheduled paused reason skip kept completion
"""
ROUTES = set(_ROUTES.split())


def tell(engine):
    """Returns with some runs closed and others waiting."""
    engine.start(flows.every_step(secret("input")), id="steps", context={"user": secret("context")})
    eventually(lambda: "said" in engine.run("steps").describe().awaited_signals, 60)
    engine.run("steps").signal(flows.said, secret("signal"))
    assert engine.run("steps").result(PATIENCE) == secret("signal")

    run = engine.start(flows.every_yield(secret("input")), id="yields")
    for question in ("refuse", "crash"):
        with pytest.raises(Refused, match=MARKER):
            run.update(flows.ask, question)
    assert engine.start(flows.asking("yields")).result(PATIENCE) == secret("reply")
    assert run.result(PATIENCE) == secret("returned")
    assert run.query("shown") == secret("published")

    assert engine.start(flows.awaited(secret("awaited"))).result(PATIENCE) == [secret("awaited"), secret("result")]
    engine.start(flows.with_defaults({"text": secret("note")})).result(PATIENCE)
    with pytest.raises(RunFailed, match=secret("failure")):
        engine.start(flows.parent_of_doomed(), id="failed").result(PATIENCE)

    run = engine.start(flows.handed_out())
    token = token_of(run)
    engine.heartbeat_task(token, secret("progress"))
    engine.complete_task(token, secret("completion"))
    assert run.result(PATIENCE) == secret("completion")

    engine.start(flows.debounced(secret("debounce")), id="debounced")
    for id in ("first", "second"):
        engine.start(flows.one_at_a_time(secret("slot")), id=id)
    engine.schedules.create(
        "hourly", flows.brief(secret("schedule")), every=hours(1), context={"a": secret("scheduled")}
    )
    engine.schedules.pause("hourly", secret("paused"))
    engine.run("nobody yet").signal(flows.said, secret("kept"), keep=True)

    run = engine.start(flows.saga("sold"), id="saga")
    eventually(lambda: run.describe().awaited_signals, 60)
    run.cancel(secret("reason"))
    assert run.wait(PATIENCE).status is Status.CANCELED
    run = engine.start(flows.brief("delayed"), id="skipped", delay=hours(1))
    run.skip("echo", secret("skip"))


def token_of(run):
    eventually(lambda: run.node("handed_out").state == "waiting")
    return next(run.events(types=["progress"])).data


def markers_in(text):
    return set(re.findall(rf"{MARKER}-([a-z]+)", text))


def dump(database_url):
    """Returns every value of every table, as text."""
    with closing(Database(database_url)) as database, database.read() as connection:
        tables = MetaData()
        tables.reflect(connection)
        return "\n".join(
            " ".join(map(str, row)) for table in tables.sorted_tables for row in connection.execute(select(table))
        )
