"""A message leaves the outbox only for a queue, on every broker."""

import uuid
from contextlib import suppress

import pytest
from kombu import Connection, Consumer, Exchange, Queue

from orchestrator import Orchestrator, seconds
from tests.outbox import flows
from tests.support import insides
from tests.support.waiting import eventually

WAIT = seconds(60)


@pytest.fixture(scope="module", params=["memory", "redis", "rabbitmq"])
def broker_url(request):
    return "memory://localhost" if request.param == "memory" else request.getfixturevalue(request.param).url


@pytest.fixture(scope="module")
def engine(broker_url, tmp_path_factory):
    database_url = f"sqlite:///{tmp_path_factory.mktemp('outbox')}/flows.db"
    engine = Orchestrator(flows, database_url=database_url, broker_url=broker_url, namespace=uuid.uuid4().hex)
    with engine, engine.running():
        yield engine


@pytest.fixture
def listen(broker_url):
    """Consumes from a queue. Returns a function that gives the ids of all the messages so far."""
    with Connection(broker_url, transport_options={"polling_interval": 0.01}) as connection:

        def start(queue):
            ids = []
            Consumer(
                connection, [queue], on_message=lambda one: ids.append(one.properties["message_id"]), no_ack=True
            ).consume()

            def received():
                with suppress(TimeoutError):
                    connection.drain_events(timeout=0.05)
                return ids

            return received

        yield start


def unpublished(engine):
    return insides.count_rows(engine, insides.tables.outbox)


def waiting(engine):
    return {one.id: one.cause for one in engine.outbox.list().items}


@pytest.mark.parametrize(
    ("kind", "declare", "binding"),
    [
        ("topic", "topic", "order.*"),
        ("topic", None, "order.*"),
        ("direct", "direct", "order.paid"),
        ("fanout", "fanout", "#"),
    ],
)
def test_a_message_waits_until_a_queue_is_bound_for_it(engine, listen, name, kind, declare, binding):
    ids = engine.start(flows.telling(name, ["order.paid"] * 3, declare)).result(WAIT)
    eventually(lambda: waiting(engine) == dict.fromkeys(ids, "unroutable"))

    received = listen(Queue(name, Exchange(name, kind), binding))

    eventually(lambda: sorted(received()) == ids)
    eventually(lambda: not unpublished(engine))


def test_a_message_for_the_default_exchange_reaches_a_queue_that_is_declared_later(engine, listen, name):
    ids = engine.start(flows.telling("", [name], None)).result(WAIT)
    eventually(lambda: waiting(engine) or not unpublished(engine))

    received = listen(Queue(name))

    eventually(lambda: received() == ids)
    eventually(lambda: not unpublished(engine))


def test_a_binding_for_another_routing_key_does_not_count(engine, listen, name):
    received = listen(Queue(name, Exchange(name, "topic"), "order.*"))

    stray, wanted = engine.start(flows.telling(name, ["refund.made", "order.paid"])).result(WAIT)

    eventually(lambda: received() == [wanted] and waiting(engine) == {stray: "unroutable"})
    eventually(lambda: engine.outbox.discard(stray) == 1)


@pytest.mark.parametrize("declare", ["topic", "fanout", None])
def test_a_message_that_is_not_mandatory_needs_no_listener(engine, name, declare):
    engine.start(flows.telling(name, ["a", "b"], declare, mandatory=False)).result(WAIT)
    eventually(lambda: not unpublished(engine))
