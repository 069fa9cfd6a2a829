"""A run whose stored rows cannot be decoded."""

import sqlite3
from contextlib import closing

import pytest

from orchestrator import Conflict, Fail, Orchestrator, Start, graph, task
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


@task
def refuse() -> None:
    raise Fail("No.")


@graph
def failing(start: Start) -> None:
    start.then(refuse())


@pytest.mark.parametrize(
    ("damage", "shown"),
    [
        ("orchestrator_runs SET info = '{' WHERE id = ?", True),
        ("orchestrator_runs SET info = '[]' WHERE id = ?", True),
        ("orchestrator_runs SET set_aside = '{' WHERE id = ?", True),
        ("orchestrator_nodes SET info = '{' WHERE run_id = ?", False),
    ],
)
def test_a_damaged_run_is_listed_with_the_others(tmp_path, damage, shown):
    file = tmp_path / "runs.db"
    with Orchestrator(order, failing, eager=True, database_url=f"sqlite:///{file}") as engine:
        damaged = engine.start(failing(), id="a").run_id
        engine.start(order(), id="b")
        engine.close()
        with closing(sqlite3.connect(file)) as connection, connection:
            connection.execute(f"UPDATE {damage}", [damaged])
        listed = {run.workflow_id: run for run in engine.list().items}
    assert (listed["a"].status, listed["b"].blocked) == ("FAILED", None)
    assert ("is damaged" in (listed["a"].blocked or "")) == shown
