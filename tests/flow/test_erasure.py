import json

import pytest
from click.testing import CliRunner

from orchestrator import Conflict, Invalid, NotFound, Orchestrator, Status, seconds
from orchestrator.cli import main
from orchestrator.runtime.events import watcher
from orchestrator.runtime.maintenance import retention
from orchestrator.store.tables import ARCHIVE, LIVE, deleted_runs, departed_parents
from orchestrator.store.writes.closed_runs import ClosedRuns
from orchestrator_web.app import create_app
from tests.flow import flows, lasting
from tests.flow.lasting import failing_from, family, once_before, rows

NOW = seconds(0)
EVERYTHING = [*LIVE, *ARCHIVE, deleted_runs, departed_parents]


def test_erasing_an_id_leaves_no_row_of_its_runs_children_or_signals(stored):
    family(stored)
    stored.retention.archive(NOW)
    family(stored)
    stored.run("parent").signal(flows.go, keep=True)
    before = rows(stored, EVERYTHING)
    planned = stored.run("parent").erase(dry_run=True)
    assert (planned.runs, rows(stored, EVERYTHING), stored.audit(action="erase").items) == (4, before, [])
    assert stored.run("parent").erase() == planned.model_copy(update={"dry_run": False})
    assert not any(rows(stored, EVERYTHING))
    assert [(one.workflow_id, one.workflow_type, one.count) for one in stored.audit(action="erase").items] == [
        ("parent", "parent", 4)
    ]
    with pytest.raises(NotFound, match="has been erased"):
        stored.run("parent").erase()
    assert stored.start(flows.plain(), id="parent", if_closed="reject").result() == "plain"


def test_erasing_a_chain_also_forgets_the_keys_of_its_deleted_runs(stored):
    run = stored.start(lasting.ledger(), id="w", idempotency_key="k")
    run.signal(lasting.entry, 1, idempotency_key="first")
    stored.retention.delete(NOW)
    run.terminate()
    assert run.erase().runs == 1
    assert not any(rows(stored, EVERYTHING))


@pytest.mark.parametrize(
    ("workflow", "target", "why"),
    [
        (flows.gated, "w", "it is open"),
        (flows.abandoning, "w", "its child 'child' is open"),
        (lasting.outliving, "early", "its parent 'w' is open"),
        (lasting.doubtful, "w", "it has a step in doubt"),
    ],
)
def test_nothing_is_erased_while_a_run_or_a_relative_is_open_or_in_doubt(engine, workflow, target, why):
    engine.start(flows.plain(), id=target)
    engine.start(workflow(), id="w")
    before = rows(engine, EVERYTHING)
    for dry_run in (True, False):
        with pytest.raises(Conflict, match=why):
            engine.run(target).erase(dry_run=dry_run)
    assert rows(engine, EVERYTHING) == before


def test_a_query_erases_live_and_archived_matches_and_no_other_run_of_their_ids(stored):
    stored.start(flows.plain("other"), id="shared", tags={"customer": "bo"})
    stored.start(flows.plain(), id="shared", tags={"customer": "al", "old": True})
    stored.retention.archive(NOW)
    assert stored.erase("old = true", dry_run=True).runs == 1
    stored.start(flows.parent(), id="parent", tags={"customer": "al"})
    stored.run("child").signal(flows.go)
    stored.start(flows.gated(), id="open", tags={"customer": "al"})
    seen = []
    assert stored.erase("customer = 'al'", dry_run=True).runs == 3
    report = stored.erase("customer = 'al'", progress=lambda done, total: seen.append(done / total))
    assert (report.runs, sorted(report.workflow_ids), report.kept_parents) == (3, ["parent", "shared"], [])
    assert ([one.workflow_id for one in report.refused], seen) == (["open"], [0, 1])
    assert (stored.run("shared").result(), stored.run("open").status) == ("other", Status.RUNNING)
    first = stored.audit(action="erase", limit=1)
    rest = stored.audit(action="erase", cursor=first.next_cursor)
    assert {one.workflow_id for one in first.items + rest.items} == {"parent", "shared"}


@pytest.mark.parametrize("selection", [{}, {"query": " "}, {"workflow_id": []}, {"workflow_id": "a,b"}])
def test_a_blank_or_ambiguous_selection_erases_nothing(engine, selection):
    for id in ("a", "b", "a,b"):
        engine.start(flows.plain(), id=id)
    with pytest.raises(Invalid):
        engine.erase(**selection)
    assert engine.count() == 3


def test_erasing_a_child_names_the_parent_that_still_has_its_result(engine):
    parent = family(engine)
    assert engine.run("child").erase().kept_parents == ["parent"]
    assert (parent.status, parent.children().items) == (Status.COMPLETED, [])


def test_an_erased_child_is_never_reported_as_undone(engine):
    run = engine.start(lasting.booking_trip(), signal=flows.go)
    engine.run("booking").erase()
    again = engine.run(run.workflow_id, run.reset("note", redeliver=False).run_id)
    again.cancel()
    assert again.status is Status.RUNNING
    assert "erased" in again.row().blocked


def test_an_interrupted_erasure_is_finished_when_it_is_asked_for_again(stored, monkeypatch):
    stored.start(lasting.tree(3), id="w")
    monkeypatch.setattr(retention, "MOST_EVENTS", 10)
    with failing_from(monkeypatch, ClosedRuns, "take", call=3), pytest.raises(KeyboardInterrupt):
        stored.run("w").erase()
    assert 0 < stored.count() < 13
    with pytest.raises(NotFound, match="has been erased"):
        stored.run("w").erase()
    assert not any(rows(stored, EVERYTHING))


def test_a_reset_that_commits_just_before_an_erasure_has_it_refused(postgres_url, monkeypatch):
    with (
        Orchestrator(flows, eager=True, database_url=postgres_url) as engine,
        Orchestrator(flows, database_url=postgres_url) as other,
    ):
        family(engine)
        once_before(monkeypatch, ClosedRuns, "lock", lambda: engine.run("child").reset("note", redeliver=False))
        with pytest.raises(Conflict, match="its child 'child' is open"):
            other.run("parent").erase()
        assert engine.count() == 3


def test_a_caller_that_waits_for_a_run_is_told_when_it_has_been_erased(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "MISSING_SECONDS", 0)
    url = f"sqlite:///{tmp_path}/e.db"
    with Orchestrator(flows, database_url=url) as waiting, Orchestrator(flows, database_url=url) as other:
        run = waiting.start(flows.gated(), id="w")

        def erase():
            other.run("w").terminate()
            other.run("w").erase()

        once_before(monkeypatch, watcher.Watcher, "closed", erase)
        with pytest.raises(NotFound, match="has been erased"):
            run.result()


def test_runs_are_erased_over_http(engine):
    family(engine)
    engine.start(flows.gated(), id="open")
    engine.start(flows.plain(), id="tagged", tags={"customer": "al"})
    http = create_app(engine).test_client()
    assert http.delete("/workflows/parent?dryRun=true").json["runs"] == 2
    assert [http.delete(f"/workflows/{id}").status_code for id in ("parent", "parent", "open")] == [200, 404, 409]
    assert http.post("/erasures", json={"query": "customer = 'al'"}).status_code == 400
    assert http.post("/erasures", json={"query": "customer = 'al'", "dryRun": False}).json["workflowIds"] == ["tagged"]
    assert [one["count"] for one in http.get("/audit?workflowId=parent").json] == [2]
    assert engine.count() == 1


def test_the_command_line_asks_before_it_erases(tmp_path):
    url = f"sqlite:///{tmp_path}/e.db"

    def cli(*arguments, typed=""):
        return CliRunner().invoke(main, arguments, input=typed, env={"ORCHESTRATOR_DATABASE_URL": url})

    with Orchestrator(flows, eager=True, database_url=url) as engine:
        family(engine)
        engine.start(flows.gated(), id="open")
        assert "Erase 2 runs for good?" in cli("erase", "parent", typed="n\n").output
        assert "Would erase 2 runs" in cli("erase", "parent", "--dry-run").output
        assert engine.count() == 3
        some = cli("erase", "--id", "parent,open", "--yes")
        assert (some.exit_code, "Erased 2 runs" in some.output, "is open" in some.output) == (1, True, True)
        assert [one["workflowId"] for one in json.loads(cli("audit", "--json").stdout)["items"]] == ["parent"]
        assert "parent" in cli("audit", "parent").output
