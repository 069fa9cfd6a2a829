"""Whatever defaults a server has, the engine works, or is refused at its start with the remedy."""

import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from orchestrator import Orchestrator, SettingsError, Unavailable
from orchestrator.store.connections import urls
from tests.servers import flows
from tests.servers.flows import PATIENCE, relay, wide
from tests.support.waiting import eventually

TEXT = "é 漢 🙂 \u2028"


@pytest.fixture
def encoded_as(sql, postgres_url):
    """Makes a database with that encoding, and gives its URL."""

    def make(encoding):
        name = f"{encoding.lower()}_{uuid.uuid4().hex[:8]}"
        sql(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        return f"{postgres_url.rpartition('/')[0]}/{name}"

    return make


def test_sql_ascii_keeps_any_text(running, encoded_as):
    engine = running(encoded_as("SQL_ASCII"))
    run = engine.start(relay(TEXT), id="é漢", tags={"name": "🙂"})
    assert run.result(PATIENCE) == TEXT
    assert [found.workflow_id for found in engine.list("name = '🙂'").items] == ["é漢"]
    assert run.describe().workflow_id == "é漢"


def test_an_encoding_that_cannot_store_all_text_is_refused(encoded_as):
    with (
        Orchestrator(database_url=encoded_as("LATIN1")) as engine,
        pytest.raises(SettingsError, match="ENCODING 'UTF8'"),
    ):
        engine.start(relay(TEXT))


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_first_starts_at_once_all_work_under_any_isolation_level(url, sql, level):
    sql(f"ALTER DATABASE {{database}} SET default_transaction_isolation = '{level}'")

    def first_start(_):
        with Orchestrator(database_url=url) as engine:
            return engine.start(relay("text"), id="same", idempotency_key="same").run_id

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(first_start, range(3)))) == 1


def test_a_save_that_outlasts_the_roles_statement_timeout_is_made_once(running, url, postgres_url, sql):
    with Orchestrator(database_url=postgres_url) as engine:
        engine.count()
    sql("CREATE FUNCTION dawdle() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(0.7); RETURN NEW; END' LANGUAGE plpgsql")
    sql(
        "CREATE TRIGGER slow AFTER INSERT ON orchestrator_nodes FOR EACH ROW WHEN (NEW.seq = 4) "
        "EXECUTE FUNCTION dawdle()"
    )
    sql("ALTER DATABASE {database} SET statement_timeout = 500")

    assert running(url).start(wide(3)).result(PATIENCE) == ["item"] * 3
    assert flows.calls == ["many"]


def test_a_read_keeps_to_the_roles_statement_timeout_and_names_it(database_at, postgres_url, sql):
    sql("ALTER DATABASE {database} SET statement_timeout = 100")
    with pytest.raises(Unavailable, match="statement timeout"), database_at(postgres_url).read(check=False) as reading:
        reading.execute(select(func.pg_sleep(60)))


def test_a_client_whose_idle_sessions_the_server_ends_goes_on(postgres_url, sql):
    sql("ALTER DATABASE {database} SET idle_session_timeout = 300")
    ours = "SELECT 1 FROM pg_stat_activity WHERE datname = '{database}' AND application_name = 'orchestrator'"
    with Orchestrator(database_url=postgres_url) as engine:
        engine.start(relay("before"))
        eventually(lambda: len(sql(ours)) == 1)  # Only the committer's session sets the limit aside.
        engine.start(relay("after"))
        assert engine.count() == 2


def test_a_role_that_cannot_create_tables_gets_a_remedy_that_works(running, postgres_url, sql):
    role = f"role_{uuid.uuid4().hex[:8]}"
    sql(f"CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    limited = postgres_url.replace("postgres@", f"{role}@")
    with Orchestrator(database_url=limited) as engine, pytest.raises(SettingsError, match="GRANT USAGE, CREATE"):
        engine.start(relay("refused"))

    with Orchestrator(database_url=postgres_url) as owner:
        owner.count()
    sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
    assert running(limited).start(relay("granted")).result(PATIENCE) == "granted"


def test_a_worker_on_a_missing_database_gives_the_remedy_and_is_never_ready(processes, cluster_env, url):
    worker = processes.orchestrator(
        "worker", flows.__name__, env={**cluster_env, "ORCHESTRATOR_DATABASE_URL": f"{url}x"}
    )
    assert worker.wait() != 0
    assert "Create the database" in worker.output and "is ready" not in worker.output


@pytest.mark.parametrize(
    ("option", "error", "words"),
    [("sslmode=require", Unavailable, "SSL"), ("sslmod=require", SettingsError, "Correct that option")],
)
def test_an_option_goes_to_libpq_as_it_is(postgres_url, option, error, words):
    with Orchestrator(database_url=f"{postgres_url}?{option}") as engine, pytest.raises(error, match=words):
        engine.count()


@pytest.mark.parametrize(
    ("text", "password", "host", "port"),
    [
        ("postgres://app:a,b@one:1,two/shop?sslmode=require", "a,b", "one,two", "1,5432"),
        ("postgresql://app@[::1]:1,[::2]:2/shop", None, "::1,::2", "1,2"),
        ("postgresql://app:a,b/c@one/shop?pgbouncer=true", "a,b/c", None, None),
    ],
)
def test_a_url_may_list_its_hosts_as_libpq_does(text, password, host, port):
    url = urls.for_psycopg(urls.parse(text))
    assert (url.password, url.database, url.query.get("host"), url.query.get("port")) == (password, "shop", host, port)
    assert "pgbouncer" not in url.query


def test_an_sqlite_that_is_too_old_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with (
        pytest.raises(SettingsError, match=r"3\.35 or later"),
        Orchestrator(database_url=f"sqlite:///{tmp_path}/a.db") as engine,
    ):
        engine.start(relay("refused"))


def test_sqlite_asks_the_drive_itself_to_keep_each_commit(tmp_path):
    with (
        Orchestrator(database_url=f"sqlite:///{tmp_path}/a.db") as engine,
        engine.runtime.store.database.direct(True) as link,
    ):
        assert [link.run(f"PRAGMA {name}") for name in ("fullfsync", "synchronous")] == [[(1,)], [(2,)]]
