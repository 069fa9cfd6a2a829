"""What each release's processes do before, during and after an upgrade."""

from unittest.mock import Mock

import httpx
import psycopg
import pytest

from orchestrator import Orchestrator, SettingsError, seconds
from orchestrator.store.migrations import batches, schema
from tests.support.ports import free_port
from tests.support.processes import SCRIPTS
from tests.upgrade import flows
from tests.upgrade.payloads import go
from tests.upgrade.story import contents

REMEDY = "run `orchestrator db upgrade`"
START = """
from orchestrator import Orchestrator
from tests.support.ledger import hold_until
from tests.support.waiting import eventually
from tests.upgrade import flows

engine = Orchestrator(flows)
run = engine.start(flows.gated(), id="old")
"""
WORKER = f"""{START}
with engine.running():
    print("Running.")
    hold_until("stop")
"""
DOUBTFUL = f"""{START}
with engine.running():
    for number in range(5):
        engine.start(flows.doubtful(), id=f"doubt-{{number}}").wait()
    eventually(lambda: run.describe().awaited_signals)
with engine.runtime.database.write() as connection:
    damaged = engine.run("doubt-1").row().id
    connection.exec_driver_sql(f"UPDATE orchestrator_nodes SET tally = 'oops' WHERE run_id = '{{damaged}}' AND seq = 1")
    stale = "The engine cannot handle node 0, and tries again each minute: KeyError."
    connection.exec_driver_sql(f"UPDATE orchestrator_runs SET blocked = '{{stale}}' WHERE workflow_id = 'old'")
"""
CLIENT = f"""{START}
print("Started.")
hold_until("upgraded")
for verb in (lambda: run.signal(flows.go), run.terminate, run.describe, lambda: engine.start(flows.gated())):
    try:
        verb()
    except Exception:
        print("Refused.")
"""


@pytest.fixture
def old(old_release, processes, ledger):
    """Starts a program of release 0.1.0."""
    return lambda code, url: processes.python("-c", code, env={**old_release, "ORCHESTRATOR_DATABASE_URL": url})


def upgrade(processes, url):
    return processes.orchestrator("db", "upgrade", env={"ORCHESTRATOR_DATABASE_URL": url})


def test_each_process_that_meets_the_old_schema_says_what_to_run(old, processes, cluster_env):
    url = cluster_env["ORCHESTRATOR_DATABASE_URL"]
    assert old(START, url).wait() == 0
    before = contents(url)
    commands = [
        ("orchestrator", "worker", flows.__name__),
        ("orchestrator", "beat"),
        ("orchestrator", "web", "--port", 0),
        ("orchestrator", "dev", flows.__name__, "--port", 0),
        ("orchestrator", "signal", "old", "go"),
        ("orchestrator", "health"),
        ("celery", "-A", "orchestrator.celery", "worker"),
        ("celery", "-A", "orchestrator.celery", "beat"),
    ]
    env = {**cluster_env, "ORCHESTRATOR_MODULES": flows.__name__}
    for process in [processes.start(SCRIPTS / program, *arguments, env=env) for program, *arguments in commands]:
        assert process.wait() != 0 and REMEDY in process.output and "Traceback" not in process.output, process.report()
    with Orchestrator(flows, database_url=url) as engine:
        for verb in (lambda: engine.start(flows.gated()), engine.list, engine.running().__enter__):
            with pytest.raises(SettingsError, match=REMEDY):
                verb()
        assert REMEDY in engine.health().checks["database"].detail
    assert contents(url) == before


@pytest.mark.parametrize("command", [("dev", flows.__name__), ("demo",)], ids=["dev", "demo"])
def test_dev_and_demo_upgrade_their_own_file(old, processes, command):
    assert old(START, "sqlite:///orchestrator.db").wait() == 0
    port = free_port()
    assert "from schema 0001 to 0002" in processes.orchestrator(*command, "--port", port).wait_for_output("/docs")
    assert httpx.get(f"http://127.0.0.1:{port}/workflows/old", timeout=30).json()["status"] == "RUNNING"


def test_an_upgrade_is_refused_until_the_old_workers_have_stopped(old, processes, database_url, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_LEASE_SECONDS", "5")
    worker = old(WORKER, database_url)
    worker.wait_for_output("Running.")
    refused = upgrade(processes, database_url)
    assert refused.wait() == 4 and "An older release is still running" in refused.output
    assert f"-{worker.pid}-" in refused.output
    worker.kill()
    assert upgrade(processes, database_url).wait() == 0


def test_the_old_release_cannot_touch_an_upgraded_database(old, processes, ledger, database_url):
    survivor = old(CLIENT, database_url)
    survivor.wait_for_output("Started.")
    assert upgrade(processes, database_url).wait() == 0
    before = contents(database_url)
    ledger.record(flows.UPGRADED)
    newcomer = old(START, database_url)
    assert survivor.wait() == 0 and survivor.output.count("Refused.") == 4
    assert newcomer.wait() != 0 and "from a newer orchestrator" in newcomer.output
    assert contents(database_url) == before
    with Orchestrator(flows, database_url=database_url) as engine, engine.running():
        engine.run("old").signal(go)
        assert engine.run("old").result(seconds(60)) == "through"


def test_an_upgrade_waits_for_an_open_transaction_and_says_so(old, processes, postgres_url):
    assert old(START, postgres_url).wait() == 0
    with psycopg.connect(postgres_url) as caller:
        caller.execute("SELECT count(*) FROM orchestrator_runs")
        upgrading = upgrade(processes, postgres_url)
        upgrading.wait_for_output("Waiting for another transaction")
    assert upgrading.wait() == 0


def test_runs_are_converted_in_batches_and_a_damaged_one_stops_no_other(old, database_url, monkeypatch, caplog):
    assert old(DOUBTFUL, database_url).wait() == 0
    monkeypatch.setattr(batches, "BATCH", 4)
    observer = Mock()
    with Orchestrator(database_url=database_url) as engine:
        schema.upgrade(engine.runtime.store.database, observer)
        in_doubt = sorted(run.workflow_id for run in engine.list(in_doubt=True).items)
        assert in_doubt == ["doubt-0", "doubt-2", "doubt-3", "doubt-4"]
        assert f"Run {engine.run('doubt-1').row().id} is damaged" in caplog.text
        assert engine.run("old").row().blocked is None  # The node that was set aside has long recovered.
    reports = [call.args[1:] for call in observer.converted.call_args_list if "unsuccessful" in call.args[0]]
    assert reports == [(0, 6), (4, 6), (6, 6)]
