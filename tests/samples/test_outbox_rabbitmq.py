import uuid

import pytest
from kombu import Connection, Exchange, Queue

from orchestrator import Fail, Node, Orchestrator, Retry, Start, Status, current, graph, seconds, task
from orchestrator.client.metrics import MetricsCollector
from orchestrator.runtime.maintenance import relay
from tests.support.waiting import eventually

WAIT = seconds(60)


@task(retry=Retry(delay=seconds(0)))
def tell(exchange: str, errors: int, gives_up: bool) -> list[str]:
    ids = [*(current().last_progress or []), current().publish(exchange, "news", {"attempt": current().attempt})]
    current().heartbeat(ids)
    if current().attempt <= errors:
        raise Fail("For good.") if gives_up else RuntimeError("For now.")
    return ids


@graph
def telling(start: Start, exchange: str, errors: int = 0, gives_up: bool = False) -> Node[list[str]]:
    return start.then(tell(exchange, errors, gives_up))


class Inbox:
    """A durable queue on an exchange of its own."""

    def __init__(self, url, **arguments):
        self.url, self.name = url, f"news-{uuid.uuid4().hex}"
        self.queue = Queue(self.name, Exchange(self.name, "topic"), "#", queue_arguments=arguments)
        self.messages = []
        self.read()

    def read(self):
        with Connection(self.url) as connection:
            queue = self.queue(connection.default_channel)
            queue.declare()
            while message := queue.get(no_ack=True):
                self.messages.append(message)
        return [message.properties["message_id"] for message in self.messages]


@pytest.fixture(scope="module")
def engine(rabbitmq, tmp_path_factory):
    database_url = f"sqlite:///{tmp_path_factory.mktemp('outbox')}/flows.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(relay, "RETRY", 500_000)
        with Orchestrator(telling, database_url=database_url, broker_url=rabbitmq.url) as engine, engine.running():
            yield engine


def backlog(engine):
    [gauge] = (each for each in MetricsCollector(engine).collect() if each.name == "orchestrator_outbox_messages")
    return gauge.samples[0].value


def test_only_the_attempt_that_commits_publishes_and_every_attempt_has_the_same_message_id(engine, rabbitmq):
    inbox = Inbox(rabbitmq.url)

    assert engine.start(telling(inbox.name, errors=1, gives_up=True)).wait(WAIT).status is Status.FAILED
    ids = engine.start(telling(inbox.name, errors=2)).result(WAIT)
    eventually(lambda: backlog(engine) == 0)

    assert ids == [ids[0]] * 3
    assert set(inbox.read()) == {ids[0]}
    assert {message.payload["attempt"] for message in inbox.messages} == {3}
    assert inbox.messages[0].properties["delivery_mode"] == 2


def test_a_message_that_the_broker_does_not_confirm_is_kept_and_sent_again(engine, rabbitmq, caplog):
    inbox = Inbox(rabbitmq.url, **{"x-max-length": 1, "x-overflow": "reject-publish"})

    ids = [engine.start(telling(inbox.name)).result(WAIT)[0] for _ in range(2)]
    eventually(lambda: "Publishing from the outbox failed" in caplog.text)
    assert backlog(engine) >= 1

    eventually(lambda: set(inbox.read()) == set(ids) and backlog(engine) == 0)


def test_a_message_that_commits_while_the_broker_is_down_is_published_when_it_is_back(engine, rabbitmq, caplog):
    inbox = Inbox(rabbitmq.url)

    @task
    def stop_broker_and_tell() -> str:
        rabbitmq.stop()
        return current().publish(inbox.name, "news", "late")

    @graph
    def crashing(start: Start) -> Node[str]:
        return start.then(stop_broker_and_tell())

    try:
        id = engine.start(crashing()).result(WAIT)
        eventually(lambda: "Publishing from the outbox failed" in caplog.text)
        assert backlog(engine) == 1
    finally:
        rabbitmq.start()

    eventually(lambda: backlog(engine) == 0, 60)
    assert set(inbox.read()) == {id}
