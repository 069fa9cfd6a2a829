"""Waiting messages are visible, cheap, and an operator's to discard."""

import pytest
from kombu import Connection, Exchange, Queue
from sqlalchemy import insert

from orchestrator import Invalid, NotFound, Orchestrator, RunFailed, hours, seconds
from orchestrator.client.metrics import MetricsCollector
from orchestrator.model.bounds import SECOND
from orchestrator.runtime.celery import publishing
from orchestrator.runtime.maintenance import relay
from orchestrator.testing import Sandbox
from orchestrator_web import create_app
from tests.cli.conftest import Cli
from tests.outbox import flows
from tests.support import insides
from tests.support.insides import tables


@pytest.fixture
def engine(database_url):
    with Orchestrator(flows, eager=True, database_url=database_url) as engine:
        yield engine


def bind(name, key="#"):
    queue = Queue(name, Exchange(name, "topic"), key)(Connection("memory://localhost").default_channel)
    queue.declare()
    return lambda: [one.properties["message_id"] for one in iter(lambda: queue.get(no_ack=True), None)]


def retry(engine):
    insides.jump(engine, seconds(2))
    insides.settle(engine)


def test_the_fleet_health_and_metrics_give_the_cause_until_a_queue_is_bound(engine, name):
    ids = engine.start(flows.telling(name, ["a", "a", "b"])).result()

    assert [(one.exchange, one.routing_key, one.messages) for one in engine.fleet().outbox] == [
        (name, "a", 2),
        (name, "b", 1),
    ]
    assert engine.health().status == "degraded"
    assert f"'{name}' with routing key 'a' waits. No queue is bound" in engine.health().checks["outbox"].detail
    [gauge] = (one for one in MetricsCollector(engine).collect() if one.name == "orchestrator_outbox_waiting")
    assert {sample.labels["cause"]: sample.value for sample in gauge.samples} == {"unroutable": 3, "broker": 0}

    received = bind(name)
    retry(engine)
    assert sorted(received()) == ids
    assert (engine.health().status, engine.fleet().outbox) == ("ok", [])


def test_a_long_line_costs_one_try_at_a_time_and_holds_no_other_message_up(engine, name, monkeypatch):
    monkeypatch.setattr(relay, "RETRY", SECOND * 3600)
    line = engine.start(flows.telling(name, ["stray"] * (2 * relay.BATCH + 1))).result()
    tried, publish = [], publishing.Publisher.publish
    monkeypatch.setattr(publishing.Publisher, "publish", lambda self, one: tried.append(one.id) or publish(self, one))

    received = bind(name, "wanted")
    wanted = engine.start(flows.telling(name, ["wanted"])).result()
    assert received() == tried == wanted

    insides.jump(engine, hours(1))
    insides.settle(engine)
    assert len(tried) == 2

    bind(name, "stray")
    insides.jump(engine, hours(1))
    insides.settle(engine)
    assert sorted(received()) == sorted(line)


def test_a_message_that_the_first_release_stored_goes_out(engine, name):
    received = bind(name)
    stored = f'{{"id":"old","exchange":"{name}","routing_key":"a","body":"1","exchange_type":"topic"}}'
    with insides.writing(engine) as connection:
        connection.execute(insert(tables.outbox).values(id="old", due=0, message=stored))
    engine.runtime.relay.publish_due()
    assert received() == ["old"]


def test_an_operator_pages_through_waiting_messages_and_discards_only_those_named(engine, name):
    ids = engine.start(flows.telling(name, ["a", "b", "b", "c"])).result()
    other = engine.start(flows.telling(f"{name}-other", ["b"])).result()
    first = engine.outbox.list(limit=3)
    assert [one.id for one in first.items + engine.outbox.list(cursor=first.next_cursor).items] == sorted(ids + other)

    assert engine.outbox.discard(ids[0]) == 1
    assert engine.outbox.discard(exchange=name, dry_run=True) == 3
    assert engine.outbox.discard(exchange=name, routing_key="b") == 2
    with pytest.raises(NotFound):
        engine.outbox.discard(ids[0])
    with pytest.raises(Invalid, match="Give the id"):
        engine.outbox.discard(routing_key="c")
    assert {one.id: one.body for one in engine.outbox.list().items} == {ids[3]: {"key": "c"}, other[0]: {"key": "b"}}


def test_the_command_line_shows_waiting_messages_and_asks_before_it_discards_many(engine, name):
    ids, cli = engine.start(flows.telling(name, ["a", "b", "c"])).result(), Cli(engine.settings.database_url)
    assert name in cli("status").stdout
    assert "No queue is bound" in " ".join(cli("outbox", "list").stdout.split())
    assert cli.json("outbox", "discard", ids[0])["messages"] == 1
    assert "Discard 2 messages" in cli("outbox", "discard", "--exchange", name, input="n\n", exits=1).stderr
    assert "Discarded 2 messages" in cli("outbox", "discard", "--exchange", name, "--yes").stdout


def test_the_api_and_the_console_show_and_discard_waiting_messages(engine, name):
    ids, http = engine.start(flows.telling(name, ["a", "b"])).result(), create_app(engine).test_client()
    assert [one["id"] for one in http.get("/outbox").json] == ids
    assert http.post("/outbox/discard", json={"id": ids[0]}).json == {"messages": 1, "dryRun": False}
    assert http.post("/outbox/discard", json={"id": ids[0]}).status_code == 404

    assert f"/ui/outbox/discard?exchange={name}&amp;key=b" in http.get("/ui/fleet").text
    address = f"/ui/outbox/discard?exchange={name}&key=b"
    assert "Waiting now: 1." in http.get(address).text
    assert http.post(address, headers={"Sec-Fetch-Site": "same-origin"}).status_code == 303
    assert http.get("/outbox").json == []


def test_the_test_kit_records_a_message_and_whether_it_is_mandatory():
    with Sandbox() as workflows:
        for mandatory in (True, False):
            workflows.start(flows.telling("orders", ["a"], mandatory=mandatory))
        assert [message.mandatory for message in workflows.published] == [True, False]


def test_an_exchange_type_that_no_broker_has_is_refused_in_the_step(engine, name):
    with pytest.raises(RunFailed, match="declare takes an exchange type"):
        engine.start(flows.telling(name, ["a"], "Topic")).result()
