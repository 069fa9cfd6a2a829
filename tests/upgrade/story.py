"""One upgrade from end to end: release 0.1.0 fills a database and is killed, and the current code finishes its runs."""

import json
import signal
import uuid
from contextlib import ExitStack, suppress

from kombu import Connection, Exchange, Queue
from sqlalchemy import MetaData, select

from orchestrator import Orchestrator, seconds
from orchestrator.store.connections.database import Database
from tests.faults import checker
from tests.support.waiting import eventually
from tests.upgrade import flows, payloads
from tests.upgrade.payloads import go

PATIENCE = 60
SHORT_LEASE = {"ORCHESTRATOR_LEASE_SECONDS": "3"}
KILLED_PART_WAY = """
import os, signal
from orchestrator.store.migrations import schema
from orchestrator.store.connections.database import Database

class Killer:
    def waiting(self, reason): ...

    def converted(self, what, done, total):
        if done:
            os.kill(os.getpid(), signal.SIGKILL)

schema.upgrade(Database(os.environ["ORCHESTRATOR_DATABASE_URL"]), Killer())
"""


def contents(database_url):
    """Every row of every table, whatever the schema."""
    database, found = Database(database_url), MetaData()
    try:
        with database.read(check=False) as connection:
            found.reflect(connection)
            return {
                name: [row._asdict() for row in connection.execute(select(table).order_by(*table.primary_key))]
                for name, table in found.tables.items()
            }
    finally:
        database.close()


def views(run):
    return {
        "detail": run.describe().model_dump(mode="json", by_alias=False),
        "history": [event.model_dump(mode="json", by_alias=False) for event in run.history().items],
    }


class Story(ExitStack):
    """Each stage keeps what it saw, for the tests to judge."""

    def __init__(self, processes, ledger, database_url, broker_url):
        super().__init__()
        self.processes, self.ledger, self.database_url, self.broker_url = processes, ledger, database_url, broker_url
        settings = {"database_url": database_url, "broker_url": broker_url, "namespace": f"test{uuid.uuid4().hex[:12]}"}
        self.env = {f"ORCHESTRATOR_{name.upper()}": value for name, value in settings.items()}
        self.engine = self.enter_context(Orchestrator(flows, payloads, **settings))

    def fill(self, old_release):
        old = self.processes.python("-m", "tests.upgrade.fill", env={**self.env, **old_release, **SHORT_LEASE})
        old.wait_for_output("Filled.", 2 * PATIENCE)
        old.kill()
        self.old_contents = contents(self.database_url)
        self.old_views = json.loads((self.processes.directory / "views.json").read_text())

    def upgrade(self):
        assert self.processes.python("-c", KILLED_PART_WAY, env=self.env).wait() == -signal.SIGKILL
        self.contents_after_kill = contents(self.database_url)
        self.upgrades = [self.processes.orchestrator("db", "upgrade", env=self.env) for _ in range(2)]
        assert [upgrade.wait() for upgrade in self.upgrades] == [0, 0], [one.report() for one in self.upgrades]
        self.new_contents = contents(self.database_url)
        self.new_views = {
            run_id: views(self.engine.run(old["detail"]["workflow_id"], run_id))
            for run_id, old in self.old_views.items()
        }
        self.in_doubt = self.engine.list(in_doubt=True).items
        self.upgraded_runs = checker.snapshot(self.database_url)
        self.ledger.record(flows.UPGRADED)

    def finish(self):
        broker = self.enter_context(Connection(self.broker_url))
        self.consumer = Queue(f"paid-{uuid.uuid4()}", Exchange("shop", "direct"), "paid")(broker.channel())
        self.consumer.declare()
        self.callback(self.consumer.delete)
        if self.database_url.startswith("sqlite"):
            self.enter_context(self.engine.running())
        else:
            self.processes.orchestrator("worker", flows.__name__, payloads.__name__, env=self.env)
            self.processes.orchestrator("beat", env=self.env)
        self._move_every_run()
        with suppress(AssertionError):  # the tests say which run is still open
            eventually(lambda: not self.engine.count(status="RUNNING"), PATIENCE / 2)

    def _move_every_run(self):
        engine, run = self.engine, self.engine.run
        for row in engine.list(limit=1000, status="RUNNING").items:
            if row.workflow_id.startswith(("graph-", "script-", "unplanned-", "exclusive-")):
                run(row.workflow_id).signal(go)
        for id in ("parts", "gated", "child", "drawing", "reset", "totals"):
            run(id).signal(go)
        for number in (8, 9):
            run("totals").signal(flows.amount, number)
        run("paused").resume()
        run("saga-to-cancel").cancel()
        run("blocked-undo").retry()
        run("doubt-to-undo").undo()
        run("standing-to-retry").retry()
        run("long-timer").skip("sleep", None)
        run("far-off").cancel()
        engine.start(flows.gated(), id="kept")
        self.debounce_joined = engine.start(flows.debounced("key", "second"))
        self.debounce_input = run("debounced").describe().input
        run("debounced").cancel()
        self.replies = [
            run("account").update(flows.withdraw, by, seconds(PATIENCE), idempotency_key=key)
            for by, key in ((12, "first"), (3, "second"))
        ]
        eventually(lambda: engine.count(workflow_type="scheduled"), PATIENCE)
        engine.schedules.pause("often")
