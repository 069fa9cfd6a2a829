"""Behind a pooler in transaction mode the engine works, and leaves nothing in the sessions that it shares."""

from contextlib import ExitStack

import psycopg
import pytest
from sqlalchemy.exc import DataError

from tests.servers.flows import PATIENCE, gated, go, relay

LEFT_BEHIND = """
    SELECT name FROM pg_settings WHERE setting <> reset_val AND source = 'session' AND name <> 'application_name'
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


def test_runs_finish_and_other_clients_inherit_nothing(running, pooled_url, sql):
    engine = running(pooled_url)
    runs = [engine.start(relay(f"é{number}")) for number in range(20)]
    waiting = engine.start(gated())
    waiting.signal(go, "through")

    assert [run.result(PATIENCE) for run in runs] == [f"é{number}" for number in range(20)]
    assert waiting.result(PATIENCE) == "through"
    assert [engine.count(status="completed") for _ in range(10)] == [21] * 10

    ours = {pid for (pid,) in sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'orchestrator'")}
    with ExitStack() as stack:
        # Each of these stays in its transaction, so together they get every session that the pooler has.
        others = [stack.enter_context(psycopg.connect(pooled_url)) for _ in range(15)]
        assert ours & {other.execute("SELECT pg_backend_pid()").fetchone()[0] for other in others}
        assert [row for other in others for row in other.execute(LEFT_BEHIND)] == []


@pytest.mark.parametrize("locks", [False, True])
def test_our_statements_get_our_settings_whatever_the_defaults_are(database_at, url, sql, locks):
    sql("ALTER DATABASE {database} SET default_transaction_isolation = serializable")
    names = ("transaction_isolation", "enable_seqscan", "lock_timeout")
    with database_at(url).direct(writes=True, locks=locks) as link:
        found = [link.run("SELECT current_setting($1)", (name,))[0][0] for name in names]
    assert found == ["read committed", "off", "200ms"]


def test_a_statement_that_fails_leaves_the_link_usable(database_at, url):
    with database_at(url).direct(writes=True) as link:
        with pytest.raises(DataError):
            link.run("SELECT 1 / $1::int", (0,))
        assert link.run("SELECT length($1)", ("x" * 5_000_000,)) == [(5_000_000,)]


def test_only_a_direct_connection_prepares_its_statements(database_at, postgres_url):
    with database_at(postgres_url).direct() as link:
        assert link.run("SELECT count(*) FROM pg_prepared_statements") == [(1,)]
