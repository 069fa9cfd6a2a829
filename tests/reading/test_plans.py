"""On PostgreSQL, reads use indexes and a fixed number of statements."""

from contextlib import contextmanager

import pytest
from sqlalchemy import Engine, event

from benchmarks import listing
from orchestrator import Orchestrator
from orchestrator.client.reading import detail
from tests.reading import flows
from tests.support import insides

RUNS = 20_000


@contextmanager
def statements():
    seen = []

    def note(_connection, _cursor, statement, parameters, *_):
        if "orchestrator_" in statement:
            seen.append((statement, parameters))

    event.listen(Engine, "before_cursor_execute", note)
    try:
        yield seen
    finally:
        event.remove(Engine, "before_cursor_execute", note)


def scans(plan):
    if "Relation Name" in plan:
        rows = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
        yield plan["Relation Name"], rows * plan["Actual Loops"]
    for inner in plan.get("Plans", ()):
        yield from scans(inner)


@pytest.fixture(scope="module")
def filled(postgres):
    url = postgres.new_database()
    listing.fill(url, RUNS)
    with Orchestrator(flows, database_url=url) as engine:
        yield engine
    postgres.drop_database(url)


def test_no_page_or_detail_reads_more_than_a_small_part_of_the_runs(filled):
    for name, read in listing.pages(filled, RUNS).items():
        with statements() as seen:
            assert read(), name
        assert len(seen) <= 4, name
        with insides.reading(filled) as connection:
            for statement, parameters in seen:
                [explained] = connection.exec_driver_sql(
                    f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters
                ).scalar()
                assert all(rows < RUNS / 10 for _, rows in scans(explained["Plan"])), (name, explained)


def test_the_statements_of_a_detail_do_not_grow_with_the_run(postgres_url, monkeypatch):
    monkeypatch.setattr(detail, "FIRST_NODES", 5)
    counts = []
    with Orchestrator(flows, eager=True, database_url=postgres_url) as engine:
        workflow_ids = [engine.start(flows.wide(width)).workflow_id for width in (10, 100)]
    with Orchestrator(flows, database_url=postgres_url) as reader:
        reader.count()
        for workflow_id in workflow_ids:
            with statements() as seen:
                reader.run(workflow_id).describe()
            counts.append(len(seen))
    assert counts[0] == counts[1] <= 7
