import json
import uuid
from contextlib import ExitStack

import pytest
from celery import Celery

from orchestrator import Orchestrator
from tests.broker import flows
from tests.broker.servers import Certificates, SecureRedis, Sentinel, StrictRabbitMQ
from tests.support.services import MissingProgram


def _serve(kind, *arguments):
    try:
        server = kind(*arguments)
    except MissingProgram as remedy:
        pytest.skip(str(remedy))
    with server:
        yield server


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="package")
def secure_redis(certificates):
    yield from _serve(SecureRedis, certificates)


@pytest.fixture(scope="package")
def sentinel(secure_redis):
    yield from _serve(Sentinel, secure_redis)


@pytest.fixture(scope="package")
def strict_rabbitmq(certificates):
    yield from _serve(StrictRabbitMQ, certificates)


@pytest.fixture
def new_engine(tmp_path):
    """Each engine has an empty database and a namespace of its own."""
    with ExitStack() as engines:

        def make(**settings):
            name = uuid.uuid4().hex
            settings = {"database_url": f"sqlite:///{tmp_path}/{name}.db", "namespace": name, **settings}
            return engines.enter_context(Orchestrator(flows, **settings))

        yield make


@pytest.fixture
def new_app():
    with ExitStack() as apps:

        def make(broker, **settings):
            app = apps.enter_context(Celery("shop", broker=broker, set_as_current=False, fixups=[]))
            app.conf.update(task_default_queue=uuid.uuid4().hex, **settings)
            # A stopping worker first waits for its poll of Redis to end.
            app.conf.broker_transport_options = {"polling_interval": 0.1, **app.conf.broker_transport_options}
            return app

        yield make


@pytest.fixture
def shop(new_app, new_engine, processes, ledger):
    """Starts `celery worker` on a project's own app. Gives the worker, and an engine that has joined a like app."""

    def start(broker, *options, **settings):
        app = new_app(broker, **settings)
        engine = new_engine(celery=app)
        env = {
            "SHOP_SETTINGS": json.dumps(
                {"broker_url": broker, "task_default_queue": app.conf.task_default_queue, **settings}
            ),
            "ORCHESTRATOR_DATABASE_URL": engine.settings.database_url,
            "ORCHESTRATOR_NAMESPACE": engine.settings.namespace,
        }
        worker = processes.celery(
            "-A", "tests.broker.shop", "worker", "--without-mingle", "-l", "info", *options, env=env
        )
        worker.wait_for_output("ready.")
        return worker, engine

    return start
