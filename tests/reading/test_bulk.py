"""Verbs on all the runs that match."""

import pytest

from orchestrator import Invalid, Status, graph, seconds
from orchestrator.client import bulk
from tests.reading import flows


def test_it_counts_first_and_reports_progress(engine, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 2)
    runs = engine.start_many([flows.gated() for _ in range(3)], tags={"batch": 1})
    engine.start(flows.quick(), tags={"batch": 1})
    other = engine.start(flows.gated())
    assert engine.bulk("cancel", "batch = 1", dry_run=True).matched == 4
    assert engine.count(status="running") == 4
    told = []
    report = engine.bulk("cancel", "batch = 1", reason="Sold out.", progress=lambda *pair: told.append(pair))
    assert told == [(0, 4), (2, 4), (4, 4)]
    assert (report.matched, report.changed, report.unchanged, report.failures) == (4, 3, 1, [])
    assert {run.describe().failure.message for run in runs} == {"Sold out."}
    assert other.status is Status.RUNNING


@pytest.mark.parametrize("blank", [{}, {"query": "  "}, {"query": "ORDER BY StartTime"}])
def test_nothing_means_everything_by_accident(memory, blank):
    run = memory.start(flows.gated())
    with pytest.raises(Invalid, match="every run"):
        memory.bulk("terminate", **blank)
    assert run.status is Status.RUNNING
    assert memory.bulk("terminate", everything=True).changed == 1


@pytest.mark.parametrize("blank", ["", [" , "], [], {""}])
def test_a_blank_filter_does_not_widen_the_match(memory, blank):
    run = memory.start(flows.gated())
    with pytest.raises(Invalid, match="workflow_id is blank"):
        memory.bulk("terminate", workflow_type="gated", workflow_id=blank)
    assert run.status is Status.RUNNING


def test_the_runs_that_resets_make_are_not_reset_again(engine, calls, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 1)
    engine.start_many([flows.quick() for _ in range(3)])
    assert engine.bulk("reset", workflow_type="quick", node="do").changed == 3
    assert len(calls) == 6


def test_an_old_run_that_matches_does_not_reach_its_successor(engine, calls):
    flows.broken.add("a")
    run = engine.start(flows.saga(), id="saga")
    flows.broken.clear()
    assert engine.bulk("retry", status="failed").changed == 1
    for verb, node in [("cancel", None), ("terminate", None), ("retry", None), ("reset", "a")]:
        assert engine.bulk(verb, status="failed", node=node).unchanged == 1
    assert engine.run(run.workflow_id).status is Status.RUNNING
    assert calls.count(("do", "a")) == 1


def test_a_run_that_refuses_is_reported_and_the_rest_go_on(engine):
    engine.start(flows.gated(), id="other")
    engine.start(flows.quick())
    report = engine.bulk("reset", "RunId IS NOT NULL", node="do")
    assert report.changed == 1
    assert [(one.workflow_id, "no node 'do'" in one.error) for one in report.failures] == [("other", True)]


def test_a_child_that_its_parent_takes_along_is_no_failure(memory):
    memory.start(flows.family(4))
    assert memory.bulk("terminate", status="running").failures == []
    assert memory.count(status="terminated") == 3


def open_ids(engine):
    return {run.workflow_id for run in engine.list(status="running").items}


@pytest.mark.parametrize("given", ["c,d", ["c,d"], " c,d ", "e,c,d", ["e", "c,d"]])
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_verb_refuses_to_guess_whether_a_comma_is_part_of_an_id(engine, given, dry_run):
    for id in ("c", "d", "c,d", "e"):
        engine.start(flows.gated(), id=id)
    with pytest.raises(Invalid, match=r"WorkflowId = 'c,d', or WorkflowId IN \('c', 'd'\)"):
        engine.bulk("terminate", workflow_id=given, dry_run=dry_run)
    assert engine.bulk("terminate", "WorkflowId = 'c,d'").changed == 1
    assert open_ids(engine) == {"c", "d", "e"}


def test_commas_that_can_be_read_only_one_way_need_no_question(engine):
    for id in ("a", "b", "c,d", "e", "f"):
        engine.start(flows.gated(), id=id)
    assert engine.bulk("terminate", workflow_id=iter(["a, b"]), dry_run=True).matched == 2
    assert engine.bulk("terminate", workflow_id=["a, b", "c,d", "e,missing"]).changed == 4
    assert open_ids(engine) == {"f"}


def test_an_archived_id_with_a_comma_is_not_taken_for_its_parts(memory):
    memory.start(flows.quick(), id="c,d")
    memory.retention.archive(seconds(0))
    memory.start(flows.gated(), id="c")
    with pytest.raises(Invalid, match="'c,d' is a workflow id"):
        memory.bulk("terminate", workflow_id="c,d")


def test_a_verb_refuses_to_guess_whether_a_comma_is_part_of_a_workflows_name(memory):
    @graph(name="gated,twice")
    def twice(start) -> None:
        start.then(flows.gated())

    memory.start(twice())
    with pytest.raises(Invalid, match="WorkflowType = 'gated,twice'"):
        memory.bulk("cancel", workflow_type="gated,twice")
