"""Steps run on a project's own Celery app, whatever its settings, and its own tasks run as they did."""

import pytest
from kombu import Connection, Queue
from kombu.exceptions import ChannelError

from tests.broker import flows
from tests.broker.checks import runs_a_workflow
from tests.broker.servers import CONSUMER_TIMEOUT_SECONDS
from tests.support import insides
from tests.support.waiting import eventually

QUORUM = {"x-queue-type": "quorum"}


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({"task_queue_max_priority": 10}, {"x-max-priority": 10}),
        ({"task_default_queue_type": "quorum", "broker_transport_options": {"confirm_publish": True}}, QUORUM),
        (
            {"task_queues": [Queue("default", max_length=999)], "task_create_missing_queues": False},
            {"x-max-length": 999},
        ),
    ],
    ids=["priority", "quorum", "arguments"],
)
def test_our_queues_are_declared_as_the_app_declares_its_own(settings, arguments, strict_rabbitmq, new_app, new_engine):
    engine = new_engine(celery=new_app(strict_rabbitmq.url, **settings))
    runs_a_workflow(engine)
    name = insides.queue_name(engine, "default")
    with Connection(strict_rabbitmq.url) as connection:
        Queue(name, queue_arguments=arguments)(connection.channel()).queue_declare()
        with pytest.raises(connection.channel_errors, match="inequivalent arg"):
            Queue(name)(connection.channel()).queue_declare()
        connection.channel().queue_delete("default")  # The next app may declare its own in another way.


@pytest.mark.parametrize(
    "settings",
    [
        {"task_serializer": "yaml", "accept_content": ["application/x-yaml"], "task_compression": "gzip"},
        {"task_protocol": 1},
        {"task_routes": {"*": {"queue": "nowhere"}}, "task_default_rate_limit": "1/h"},
    ],
    ids=["serializer", "protocol", "routes and rates"],
)
def test_the_apps_settings_for_messages_do_not_stop_ours(settings, redis, new_app, new_engine):
    runs_a_workflow(new_engine(celery=new_app(redis.url, **settings)))


def test_two_engines_that_join_one_app_each_run_their_own_work(redis, new_app, new_engine):
    app = new_app(redis.url)
    first, second = new_engine(celery=app), new_engine(celery=app)
    with first.running(2, reaper=False), second.running(2, reaper=False):
        runs = [first.start(flows.doubling(1)), second.start(flows.doubling(2))]
        assert [run.result(flows.WAIT) for run in runs] == [2, 4]


def test_the_apps_time_limits_end_its_own_tasks_and_no_step(redis, shop, ledger):
    limits = {"task_soft_time_limit": 0.5, "task_annotations": {"*": {"time_limit": 1}}}
    _, engine = shop(redis.url, "--pool", "prefork", "--concurrency", 2, "--time-limit", 1, **limits)
    run = engine.start(flows.holding("step"))
    ledger.wait_for("began", name="step")
    for count in (1, 2, 3):  # Together they outlast both limits.
        engine.celery.send_task("shop.wait", ["own"])
        ledger.wait_for("stopped", count, by="SoftTimeLimitExceeded")
    ledger.record("go")
    assert run.result(flows.WAIT) == 1
    assert ledger.count("began", name="step") == 1


def test_a_busy_worker_outlives_a_restart_of_redis(own_redis, shop, ledger):
    settings = {"worker_cancel_long_running_tasks_on_connection_loss": True}
    worker, engine = shop(own_redis.url, "--pool", "prefork", "--concurrency", 1, **settings)
    run = engine.start(flows.holding("step"))
    ledger.wait_for("began", name="step")

    own_redis.kill()
    worker.wait_for_output("Cannot connect")
    own_redis.start()
    worker.wait_for_output("Connected to redis", count=2)
    ledger.record("go")

    assert run.result(flows.WAIT) == 1
    assert ledger.count("began", name="step") == 1
    engine.celery.send_task("shop.wait", ["own"])
    ledger.wait_for("ended", name="own")
    assert engine.start(flows.doubling(1)).result(flows.WAIT) == 2
    assert worker.stop() == 0


def test_a_step_that_outlasts_the_visibility_timeout_runs_once(redis, shop, ledger):
    options = {"visibility_timeout": 0.2, "unacked_restore_interval": 0.1, "unacked_restore_throttle": 1}
    worker, engine = shop(redis.url, "--pool", "threads", broker_transport_options=options)
    run = engine.start(flows.holding("step"))
    worker.wait_for_output("] received", count=2)
    ledger.record("go")
    assert run.result(flows.WAIT) == 1
    assert ledger.count("began") == 1


def test_steps_that_run_or_wait_past_rabbitmqs_consumer_timeout_run_once(strict_rabbitmq, shop, ledger):
    worker, engine = shop(strict_rabbitmq.url, "--pool", "threads", "--concurrency", 1)
    runs = [engine.start(flows.holding("running"))]
    ledger.wait_for("began")
    runs.append(engine.start(flows.holding("waiting")))

    # The message that waits is given back. RabbitMQ then drops a consumer of the test's, which began later.
    eventually(lambda: worker.output.count("] received") > 1 and insides.queue_depth(engine, "default"))
    with Connection(strict_rabbitmq.url) as connection, pytest.raises(ChannelError, match="timed out"):
        slow = connection.SimpleQueue(engine.settings.namespace)
        slow.put({})
        slow.get(timeout=60)
        connection.drain_events(timeout=15 * CONSUMER_TIMEOUT_SECONDS)
    ledger.record("go")

    assert [run.result(flows.WAIT) for run in runs] == [1, 1]
    assert engine.start(flows.doubling(1)).result(flows.WAIT) == 2
    assert ledger.count("began") == 2
    assert "PRECONDITION_FAILED" not in worker.output
