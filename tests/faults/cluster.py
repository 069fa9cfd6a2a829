"""Workers and beats as processes, with a client, a ledger and the checker."""

import uuid
from datetime import timedelta
from pathlib import Path

import psycopg

from orchestrator import Orchestrator
from orchestrator.model.state import State
from tests.faults import checker
from tests.faults.latches import Latches
from tests.support import insides
from tests.support.ledger import LEDGER_VARIABLE, Ledger
from tests.support.processes import Process, Processes
from tests.support.waiting import eventually

FLOWS = "tests.faults.flows"
PATIENCE = 90
LONG = timedelta(seconds=PATIENCE)
NO_EXPIRY = 3600
"""A lease that no test outlasts. Nor does a worker then stand in for a missing beat."""


class Cluster:
    def __init__(self, processes: Processes, directory: Path, database_url: str, broker_url: str, lease: float) -> None:
        self.processes, self.database_url = processes, database_url
        self.namespace = f"test{uuid.uuid4().hex[:12]}"
        self.ledger = Ledger(directory / "ledger.jsonl")
        self.ledger.path.touch()
        self.latches = Latches(self.ledger)
        self._settings = {
            "database_url": database_url,
            "broker_url": broker_url,
            "namespace": self.namespace,
            "lease_seconds": lease,
        }
        self.env = {f"ORCHESTRATOR_{name.upper()}": str(value) for name, value in self._settings.items()}
        self.env[LEDGER_VARIABLE] = str(self.ledger.path)
        self._clients: list[Orchestrator] = []
        self._checked = None
        self.engine = self.client()

    def client(self, **settings) -> Orchestrator:
        """One with connections and a committer of its own."""
        self._clients.append(Orchestrator(FLOWS, **{**self._settings, **settings}))
        return self._clients[-1]

    def worker(self, *options, module=FLOWS, **env) -> Process:
        return self.processes.orchestrator("worker", module, *options, env={**self.env, **env})

    def beat(self) -> Process:
        return self.processes.orchestrator("beat", env=self.env)

    def sql(self, statement, *parameters):
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else cursor.rowcount

    def node(self, run, name):
        nodes = insides.stored_nodes(self.engine, run.run_id, 0)
        return next((node for node in nodes if node.spec.name == name), None)

    def wait_for_state(self, run, name, *states: State):
        __tracebackhide__ = True
        return eventually(lambda: (node := self.node(run, name)) and node.state in states and node, PATIENCE)

    def wait_for_attempts(self, count=1, **fields):
        __tracebackhide__ = True
        return self.ledger.wait_for("attempt", count, PATIENCE, **fields)

    def attempts(self, run, node):
        """The number that each real start of the node's handler had."""
        return [entry["attempt"] for entry in self.ledger.entries("attempt", run=run.run_id, node=node)]

    def check(self):
        __tracebackhide__ = True
        self._checked = checker.check(self.database_url, self.ledger, self._checked)
        return self._checked

    def close(self) -> None:
        self.latches.release()
        for client in self._clients:
            client.close()


def ready(*started: Process) -> None:
    for process in started:
        process.wait_for_output(" is ready.", PATIENCE)
