"""Every URL that Celery accepts works, and the bus and the outbox connect as the broker does."""

import ssl
import uuid

import pytest
from kombu import Connection

from orchestrator import SettingsError
from tests.broker import flows
from tests.broker.checks import health_text, runs_a_workflow, uses_the_bus
from tests.support import insides
from tests.support.ports import free_port
from tests.support.waiting import eventually


@pytest.fixture(params=["secure_redis", "strict_rabbitmq"])
def server(request):
    return request.getfixturevalue(request.param)


def test_a_certificate_of_an_unknown_authority_is_refused_with_the_remedy(server, new_engine):
    text = health_text(new_engine(broker_url=server.tls_url()))
    assert "CERTIFICATE_VERIFY_FAILED" in text
    assert "ssl_ca_certs=" in text


def test_a_certificate_for_another_host_is_refused(server, certificates, new_engine):
    engine = new_engine(broker_url=f"{server.tls_url('127.0.0.1')}?ssl_ca_certs={certificates.authority}")
    assert "not valid for '127.0.0.1'" in health_text(engine)


def test_a_trusted_certificate_serves_the_worker_and_the_outbox(server, certificates, new_engine):
    engine = new_engine(broker_url=f"{server.tls_url()}?ssl_ca_certs={certificates.authority}")
    name = uuid.uuid4().hex
    with Connection(server.url) as connection, connection.SimpleQueue(name) as queue, engine.running(2):
        id = engine.start(flows.telling(name)).result(flows.WAIT)
        assert queue.get(timeout=60).properties["message_id"] == id


@pytest.mark.parametrize(
    ("host", "options"),
    [
        ("127.0.0.1", "ssl_cert_reqs=none"),
        ("127.0.0.1", "ssl_cert_reqs=CERT_NONE"),
        ("127.0.0.1", "ssl_ca_certs={ca}&ssl_check_hostname=false"),
        ("localhost", "ssl_ca_certs={ca}&ssl_cert_reqs=CERT_REQUIRED"),
    ],
)
def test_an_option_in_the_url_decides(server, certificates, new_engine, host, options):
    engine = new_engine(broker_url=f"{server.tls_url(host)}?{options.format(ca=certificates.authority)}")
    assert engine.health().checks["broker"].status == "ok"


@pytest.mark.parametrize(
    ("hosts", "status"), [(("127.0.0.1", "localhost"), "ok"), (("localhost", "127.0.0.1"), "failing")]
)
def test_after_a_failover_the_new_hosts_name_is_checked(server, certificates, new_engine, hosts, status):
    first, second = (f"{server.tls_url(host)}?ssl_ca_certs={certificates.authority}" for host in hosts)
    engine = new_engine(broker_url=[first.replace(str(server.tls_port), str(free_port())), second])
    assert engine.health().checks["broker"].status == status


def test_a_bus_of_its_own_is_verified_too(secure_redis, new_engine, caplog):
    runs_a_workflow(new_engine(bus_url=secure_redis.tls_url()))
    eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)


@pytest.mark.parametrize("kind", ["tls", "failover", "socket", "sentinel"])
def test_our_own_app_and_its_bus_take_any_redis_url(kind, secure_redis, sentinel, certificates, new_engine):
    url = {
        "tls": f"{secure_redis.tls_url()}?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={certificates.authority}",
        "failover": f"redis://127.0.0.1:{free_port()}/0;{secure_redis.url}",
        "socket": f"redis+socket://{secure_redis.socket}?virtual_host=1",
        "sentinel": f"sentinel://127.0.0.1:{free_port()}/0;{sentinel.url}?master_name=main",
    }[kind]
    uses_the_bus(new_engine(broker_url=url), secure_redis)


@pytest.mark.parametrize("kind", ["broker_use_ssl", "unverified", "list", "socket", "sentinel"])
def test_a_joined_app_and_its_bus_connect_by_the_apps_settings(
    kind, secure_redis, sentinel, certificates, new_app, new_engine
):
    """The TLS port takes nothing in clear, so a bus that works there has not sent the password so."""
    tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_ca_certs": str(certificates.authority)}
    url, settings = {
        "broker_use_ssl": (secure_redis.tls_url(scheme="redis"), {"broker_use_ssl": tls}),
        "unverified": (secure_redis.tls_url("127.0.0.1"), {}),
        "list": ([f"redis://127.0.0.1:{free_port()}/0", secure_redis.url], {}),
        "socket": (f"redis+socket://{secure_redis.socket}", {}),
        "sentinel": (sentinel.url, {"broker_transport_options": {"master_name": "main"}}),
    }[kind]
    uses_the_bus(new_engine(celery=new_app(url, **settings)), secure_redis)


def test_a_joined_app_on_rabbitmq_keeps_its_own_tls(strict_rabbitmq, certificates, new_app, new_engine):
    tls = {"cert_reqs": ssl.CERT_REQUIRED, "ca_certs": str(certificates.authority), "server_hostname": "localhost"}
    runs_a_workflow(new_engine(celery=new_app(strict_rabbitmq.tls_url(scheme="pyamqp"), broker_use_ssl=tls)))


@pytest.mark.parametrize("url", ["http://host", "localhost", "redis://host;rdis://other"])
def test_a_url_that_celery_does_not_know_is_refused(url, new_engine):
    with pytest.raises(SettingsError, match="ORCHESTRATOR_BROKER_URL must start with one of memory://, redis://"):
        new_engine(broker_url=url)


def test_two_databases_share_a_broker_and_a_namespace_without_meeting(server, new_engine):
    idle, working = (new_engine(broker_url=server.url, namespace="shared") for _ in range(2))
    run = idle.start(flows.doubling(1))
    eventually(lambda: insides.queue_depth(idle, "default") == 1)
    runs_a_workflow(working)
    assert insides.queue_depth(idle, "default") == 1
    with idle.running(2, reaper=False):
        assert run.result(flows.WAIT) == 2
