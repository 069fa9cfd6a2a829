"""The fault tests prove nothing unless these tools really crash, freeze and record."""

import ipaddress

import psutil
import psycopg
import pytest
from kombu import Connection
from redis import Redis
from redis import TimeoutError as RedisTimeout

from tests.support.waiting import eventually


def test_postgres_keeps_commits_and_its_port_through_a_kill(own_postgres):
    url = own_postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        assert connection.execute("SHOW fsync").fetchone() == ("on",)
        connection.execute("CREATE TABLE kept AS SELECT 7")
        own_postgres.kill()
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")
    own_postgres.start()
    with psycopg.connect(url) as connection:
        assert connection.execute("TABLE kept").fetchall() == [(7,)]


def test_cutting_one_databases_connections_spares_the_others(postgres, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as cut, psycopg.connect(postgres.url) as spared:
        assert postgres.cut_connections(postgres_url) == 1
        with pytest.raises(psycopg.OperationalError):
            cut.execute("SELECT pg_sleep(30)")
        assert spared.execute("SELECT 1").fetchone() == (1,)


def test_redis_is_silent_while_frozen_and_empty_after_a_restart(own_redis):
    own_redis.client().set("key", "value")
    own_redis.freeze()
    with pytest.raises(RedisTimeout):
        Redis.from_url(own_redis.url, socket_timeout=0.1).ping()
    own_redis.thaw()
    assert own_redis.client().get("key") == b"value"
    own_redis.restart()
    assert own_redis.client().get("key") is None


def test_the_pooler_hands_one_session_to_two_clients(pooled_url):
    with psycopg.connect(pooled_url, autocommit=True) as one, psycopg.connect(pooled_url, autocommit=True) as other:
        one.execute("SET lock_timeout = '7s'")
        assert other.execute("SHOW lock_timeout").fetchone() == ("7s",)


def test_a_silenced_connection_stays_open_and_unanswered_while_a_new_one_works(redis, proxy_to):
    proxy = proxy_to(redis.url)
    old = Redis.from_url(proxy.url).connection_pool.make_connection()
    old.send_command("CLIENT", "ID")
    session = str(old.read_response())
    assert proxy.silence() == 1
    old.send_command("PING")
    new = Redis.from_url(proxy.url)
    assert new.ping()
    assert not old.can_read(timeout=0.1)
    old.disconnect()
    assert new.client_list(client_id=[session])
    proxy.cut()
    eventually(lambda: not redis.client().client_list(client_id=[session]))


def test_servers_listen_on_loopback_only(postgres, pgbouncer, redis, rabbitmq):
    with Connection(rabbitmq.url) as connection:
        connection.connect()
    listening = [
        socket.laddr
        for process in psutil.Process().children(recursive=True)
        if process.name() in {"postgres", "pgbouncer", "redis-server", "beam.smp", "epmd"}
        and "postgres:" not in "".join(process.cmdline())
        for socket in process.net_connections()
        if socket.status == psutil.CONN_LISTEN
    ]
    assert {postgres.port, pgbouncer.port, redis.port, rabbitmq.port} <= {address.port for address in listening}
    assert all(ipaddress.ip_address(address.ip).is_loopback for address in listening)


def test_a_process_is_held_and_released_through_the_ledger(processes, ledger):
    script = "from tests.support.ledger import *; record('began', n=1); hold_until('go'); record('ended')"
    process = processes.python("-c", script)
    assert ledger.wait_for("began", n=1)[0].pid == process.pid
    ledger.record("go")
    assert process.wait() == 0
    assert ledger.events() == ["began", "go", "ended"]


def test_killing_a_process_ends_its_children(processes):
    process = processes.start("sh", "-c", "sleep 600 & echo child $!; wait")
    child = psutil.Process(int(process.wait_for_output("\n").split()[1]))
    process.kill()
    assert eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


def test_waiting_for_the_output_of_a_dead_process_fails_with_its_log(processes):
    with pytest.raises(AssertionError, match=r"exited with 1\]\nbroken"):
        processes.python("-c", "raise SystemExit('broken')").wait_for_output("ready")
