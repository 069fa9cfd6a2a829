"""Each adapter leans on something private. These tests fail if a library changes it, or no longer needs the adapter.

The rest is covered by behaviour: tests/outbox/test_routing.py for `routing`, tests/adoption/test_celery_rules.py for
`task_request`, and this folder's other files for `connection`, `redis_transport` and `StepRequest`.
"""

import threading

import pytest
from celery import signals
from kombu import Connection, Producer, Queue
from kombu.transport import memory

from orchestrator import Orchestrator
from orchestrator.runtime.celery.adapters import redis_transport, sending, worker
from tests.broker import flows
from tests.broker.checks import runs_a_workflow
from tests.support import insides
from tests.support.waiting import eventually


def test_our_message_is_the_one_that_send_task_would_publish(new_app):
    app = new_app("memory://localhost")
    queue = app.amqp.queues[app.conf.task_default_queue]
    app.send_task("work", (1,), task_id="id", shadow="name", argsrepr="text", ignore_result=True)
    with app.connection_for_write() as connection:
        sending.Sender(app, connection.default_channel, "json").send("work", "id", (1,), queue, None, "name", "text")
        theirs, ours = (queue(connection.default_channel).get(no_ack=True) for _ in range(2))
    assert (ours.headers, ours.body, ours.delivery_info) == (theirs.headers, theirs.body, theirs.delivery_info)


def test_only_the_confirming_channel_waits_for_rabbitmqs_answer(strict_rabbitmq):
    with Connection(strict_rabbitmq.url) as connection:
        Producer(connection.channel()).publish({}, routing_key="nowhere")
        with pytest.raises(connection.channel_errors, match="NO_ROUTE"):
            Producer(sending.confirming_channel(connection)).publish({}, routing_key="nowhere", mandatory=True)


def test_queues_given_with_the_option_differ_from_the_defaults(new_app):
    app = new_app("memory://localhost")
    assert worker.queues_given(app) is None
    app.select_queues([app.conf.task_default_queue])
    assert worker.queues_given(app) == [app.conf.task_default_queue]


@pytest.mark.parametrize("forgiven", [False, True])
def test_kombu_fails_on_an_acknowledgement_after_its_connection_has_gone(redis, forgiven):
    with Connection(redis.url) as connection:
        channel = connection.default_channel
        if forgiven:
            worker.outlive_connection(channel)
    if forgiven:
        channel.basic_ack("tag")
    else:
        with pytest.raises(AttributeError):
            channel.basic_ack("tag")


def test_our_redis_channel_puts_nothing_back_when_it_closes(redis, new_engine):
    engine = new_engine(broker_url=redis.url)
    with engine.celery.connection_for_write() as connection:
        assert isinstance(connection.transport, redis_transport.Transport)
        queue = Queue("kept")(connection.channel())
        Producer(queue.channel).publish({}, routing_key="kept")
        assert queue.get()
        queue.channel.close()
        assert queue(connection.channel()).get() is None


def test_kombu_checks_no_certificate_on_rediss_by_itself(secure_redis):
    with Connection(secure_redis.tls_url("127.0.0.1")) as connection:
        assert connection.connect()


def test_two_engines_in_memory_share_no_queue(new_engine):
    shared = set(memory.Channel.queues)
    first, second = new_engine(), new_engine()
    with first.running(1):
        runs_a_workflow(second)
        assert first.start(flows.doubling(1)).result(flows.WAIT) == 2
        with second.celery.connection_for_write() as connection:
            Producer(connection).publish({}, routing_key=insides.queue_name(first, "default"))
            assert connection.default_channel.queue_declare(insides.queue_name(first, "default")).message_count == 1
    assert set(memory.Channel.queues) <= shared


def test_a_stopped_embedded_worker_leaves_no_thread_and_no_receiver(tmp_path):
    def receivers():
        return [len(one.receivers) for one in (signals.worker_init, signals.task_received, signals.worker_shutdown)]

    threads, before = set(threading.enumerate()), receivers()
    with Orchestrator(flows, database_url=f"sqlite:///{tmp_path}/flows.db") as engine:
        runs_a_workflow(engine)
        assert receivers() == before
    eventually(lambda: set(threading.enumerate()) <= threads)


def test_threads_of_the_pool_do_not_restore_the_prefetch_on_rabbitmq(strict_rabbitmq, new_app, new_engine):
    app = new_app(strict_rabbitmq.url)
    assert app.conf.worker_enable_prefetch_count_reduction
    runs_a_workflow(new_engine(celery=app))
    assert not app.conf.worker_enable_prefetch_count_reduction
