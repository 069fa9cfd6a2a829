"""Clusters are not mixed up: by a caller's connection, by a namespace, by a schema or by a shared broker."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import psycopg
import pytest
from celery import Celery
from sqlalchemy import create_engine, make_url

from orchestrator import Invalid, Node, Orchestrator, SettingsError, Start, current, graph, seconds, task
from tests.cli.conftest import Cli
from tests.support import insides
from tests.support.waiting import eventually


@task
def one() -> int:
    return 1


@task(transactional=True)
def note() -> None:
    current().connection.exec_driver_sql("INSERT INTO notes VALUES (1)")


@graph
def quick(start: Start) -> Node[int]:
    return start.then(one())


@graph
def noting(start: Start) -> Node[None]:
    return start.then(note())


def set_up(database_url, **settings):
    engine = Orchestrator(quick, noting, one, note, database_url=database_url, **settings)
    engine.count()
    return engine


def refuses(engine, connection):
    with pytest.raises(Invalid, match="must be to the engine's own database"):
        engine.start(quick(), connection=connection)
    assert connection.execute("SELECT 1").fetchone() == (1,)


def test_a_connection_to_a_like_named_database_on_another_server_is_refused_until_it_is_to_ours(postgres, own_postgres):
    ours = own_postgres.new_database()
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute(f'CREATE DATABASE "{make_url(ours).database}"')
    theirs = make_url(ours).set(port=make_url(postgres.url).port).render_as_string(hide_password=False)
    with set_up(ours) as engine, set_up(theirs) as other:
        with psycopg.connect(theirs) as connection:
            refuses(engine, connection)
        own_postgres.restart()
        with psycopg.connect(ours) as connection:
            engine.start(quick(), connection=connection)
        assert (engine.count(), other.count()) == (1, 0)
    postgres.drop_database(theirs)


def test_a_connection_whose_search_path_leads_to_other_tables_or_to_none_is_refused(postgres_url):
    with psycopg.connect(postgres_url) as admin:
        admin.execute("CREATE SCHEMA prod; CREATE SCHEMA staging")
    prod, staging = (f"{postgres_url}?options=-csearch_path%3D{name}" for name in ("prod", "staging"))
    with set_up(prod) as engine, set_up(staging) as other:
        for url in (staging, postgres_url):
            with psycopg.connect(url) as connection:
                refuses(engine, connection)
        with psycopg.connect(prod) as connection:
            engine.start(quick(), connection=connection)
        assert (engine.count(), other.count()) == (1, 0)


def test_a_connection_to_a_copy_of_the_sqlite_file_is_refused_and_one_through_a_link_is_not(tmp_path):
    set_up(f"sqlite:///{tmp_path}/ours.db").close()
    shutil.copy(tmp_path / "ours.db", tmp_path / "copy.db")
    (tmp_path / "link.db").symlink_to(tmp_path / "ours.db")
    with set_up(f"sqlite:///{tmp_path}/ours.db") as engine:
        for path in (tmp_path / "copy.db", ":memory:"):
            with closing(sqlite3.connect(path)) as connection:
                refuses(engine, connection)
        with closing(sqlite3.connect(tmp_path / "link.db")) as connection, connection:
            engine.start(quick(), connection=connection)
        assert engine.count() == 1


@pytest.mark.parametrize("through", ["postgres_url", "pooled_url"])
def test_each_schema_holds_a_cluster_of_its_own_and_no_search_path_changes(request, postgres_url, through):
    url = request.getfixturevalue(through)
    with psycopg.connect(postgres_url) as admin:
        admin.execute("CREATE TABLE notes (n integer)")
    callers = create_engine(url.replace("://", "+psycopg://"), connect_args={"prepare_threshold": None})
    with set_up(url, schema="Prod-1") as engine, set_up(url, schema="staging") as other:
        with callers.begin() as connection:
            run = engine.start(noting(), connection=connection, tags={"region": "eu"})
        with engine.running():
            run.result(seconds(30))
        assert (engine.count("region = 'eu'"), other.count()) == (1, 0)
        assert engine.retention.archive(timedelta(0)).runs == 1
        assert run.describe().archived and run.node("note").attempts
    with callers.connect() as connection:
        ask = connection.exec_driver_sql
        assert ask("SELECT count(*) FROM public.notes").scalar() == 1
        assert ask("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").scalars().all() == ["notes"]
        assert ask("SHOW search_path").scalar() == '"$user", public'
    callers.dispose()


@pytest.mark.parametrize("name", ["", "pg_mine", 'a"b', "a.b", "x" * 64])
def test_a_schema_name_that_postgresql_would_refuse_or_change_is_refused(name):
    with pytest.raises(SettingsError, match="ORCHESTRATOR_SCHEMA must be"):
        Orchestrator(quick, schema=name)


def test_a_process_of_another_namespace_is_refused_and_one_with_no_broker_and_no_namespace_is_not(database_url, redis):
    Cli(database_url)("db", "upgrade")  # The upgrade may run without the workers' settings.
    set_up(database_url).close()
    set_up(database_url, namespace="prod").close()
    for settings in ({"namespace": "staging"}, {"broker_url": redis.url}):
        with (
            Orchestrator(quick, database_url=database_url, **settings) as stranger,
            pytest.raises(SettingsError, match=r"ORCHESTRATOR_NAMESPACE=prod.*db identity --reset"),
        ):
            stranger.start(quick())
    with set_up(database_url) as reader:
        assert reader.count() == 0


def test_a_worker_and_a_beat_of_another_namespace_do_not_start(cluster_env, processes):
    set_up(cluster_env["ORCHESTRATOR_DATABASE_URL"], namespace="prod").close()
    started = [processes.orchestrator(*line, env=cluster_env) for line in (("worker", "tests.cli.flows"), ("beat",))]
    for process in started:
        assert process.wait(60) != 0
        assert "belongs to the namespace 'prod'" in process.output


def test_a_copy_is_given_an_identity_of_its_own_but_a_database_in_use_is_not(database_url):
    cli, staging = Cli(database_url), {"ORCHESTRATOR_NAMESPACE": "staging"}
    with set_up(database_url, namespace="prod") as engine, engine.running():
        eventually(lambda: engine.fleet().workers)
        before = cli.json("db", "identity")
        assert "still running" in cli("db", "identity", "--reset", env=staging, exits=4).output
    assert cli.json("db", "identity") == before and before["namespace"] == "prod"
    after = json.loads(cli("db", "identity", "--reset", "--json", env=staging).stdout)
    assert after["namespace"] == "staging" and after["id"] != before["id"]
    set_up(database_url, namespace="staging").close()


@pytest.mark.parametrize("broker", ["redis", "rabbitmq"])
def test_two_databases_on_one_joined_apps_broker_do_not_see_each_others_messages(request, tmp_path, broker):
    url = request.getfixturevalue(broker).url

    def cluster(name):
        return set_up(f"sqlite:///{tmp_path}/{name}.db", celery=Celery(broker=url, set_as_current=False))

    with cluster("idle") as idle, cluster("busy") as busy:
        idle.start(quick())
        eventually(lambda: insides.queue_depth(idle, "default") == 1)
        assert insides.queue_depth(busy, "default") == 0
        with busy.running(reaper=False):
            assert busy.start(quick()).result(seconds(30)) == 1
        assert insides.queue_depth(idle, "default") == 1


def test_a_worker_waits_for_a_database_that_is_not_up_yet_and_then_finds_its_queues(own_postgres, redis, processes):
    settings = {"database_url": own_postgres.new_database(), "broker_url": redis.url, "schema": "flows"}
    own_postgres.stop()
    worker = processes.orchestrator(
        "worker", "tests.store.test_identity", env={f"ORCHESTRATOR_{name.upper()}": v for name, v in settings.items()}
    )
    worker.wait_for_output("Waiting for it")
    own_postgres.start()
    with set_up(**settings) as engine:
        assert engine.start(quick()).result(seconds(60)) == 1
