"""A run whose stored rows cannot be decoded."""

import sqlite3
from contextlib import closing

import pytest

from orchestrator import Conflict, Orchestrator, Start, graph
from tests.engine.steps import go, step


@graph
def order(start: Start) -> None:
    start.then(go.wait()).then(step("ship"))


@pytest.mark.parametrize("damage", ["orchestrator_nodes SET spec = '{'", "orchestrator_runs SET info = '{'"])
def test_a_verb_on_a_damaged_run_says_what_to_repair(tmp_path, damage):
    file = tmp_path / "runs.db"
    with Orchestrator(order, eager=True, database_url=f"sqlite:///{file}") as engine:
        engine.start(order(), id="a")
        engine.close()
        with closing(sqlite3.connect(file)) as connection, connection:
            connection.execute(f"UPDATE {damage}")
        run = engine.run("a")
        for verb in (run.retry, run.cancel, run.describe, run.graph, lambda: run.signal(go)):
            with pytest.raises(Conflict, match=r"is damaged .* Repair"):
                verb()
