import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from orchestrator import AlreadyStarted, Conflict, NotFound, Orchestrator, Status, days, seconds
from orchestrator.runtime.maintenance import retention
from orchestrator.store.tables import ARCHIVE, LIVE
from orchestrator.store.writes import saving
from orchestrator.store.writes.closed_runs import ClosedRuns
from tests.faults.checker import check
from tests.flow import flows
from tests.flow.flows import NOON
from tests.support import insides
from tests.support.insides import jump_to
from tests.support.waiting import eventually

NOW = seconds(0)


def rows(engine, tables):
    return [insides.count_rows(engine, table) for table in tables]


def family(engine):
    run = engine.start(flows.parent(), id="parent", tags={"team": "a"})
    engine.run("child").signal(flows.go)
    return run


def sweep(engine, **settings):
    runtime = engine.runtime
    job = retention.Retention(runtime.store, runtime.clock, replace(runtime.settings, **settings))
    while job.tick():
        pass


def test_nothing_is_moved_or_deleted_unasked(engine):
    family(engine)
    jump_to(engine, NOON + days(9999))
    sweep(engine)
    assert engine.count() == 2


def test_the_settings_archive_and_later_delete(stored):
    run = family(stored)
    for day, listed, archived in [(6, 2, False), (8, 0, True), (29, 0, True)]:
        jump_to(stored, NOON + days(day))
        sweep(stored, archive_after_days=7, delete_after_days=30)
        assert (stored.count(), run.row().archived) == (listed, archived)
    jump_to(stored, NOON + days(31))
    sweep(stored, archive_after_days=7, delete_after_days=30)
    with pytest.raises(NotFound):
        run.row()
    assert not any(rows(stored, [*LIVE, *ARCHIVE]))


def test_the_reaper_applies_the_settings(tmp_path):
    url = f"sqlite:///{tmp_path}/r.db"
    with Orchestrator(flows, eager=True, database_url=url) as engine:
        family(engine)
    with Orchestrator(flows, database_url=url, archive_after_days=0) as engine, engine.running():
        eventually(lambda: engine.run("parent").row().archived)


def test_an_archived_hierarchy_reads_as_it_did(stored):
    started = family(stored)

    def everything():
        return [
            (
                run.describe().model_dump(exclude={"archived"}),
                run.graph(),
                run.outline(),
                run.node("note"),
                run.history(),
                list(run.events()),
                run.children(),
                run.result(),
                run.query(),
                run.status,
            )
            for run in (started, stored.run("parent"), stored.run("child"))
        ]

    before, counts = everything(), rows(stored, LIVE)
    assert stored.retention.archive(NOW).model_dump() == {
        "dryRun": False,
        "runs": 2,
        "workflowIds": ["parent"],
        "keptInDoubt": 0,
    }
    assert all(counts) and rows(stored, ARCHIVE) == counts and not any(rows(stored, LIVE))
    assert everything() == before
    assert started.describe().archived


def test_an_archived_run_cannot_be_changed(stored):
    run = stored.start(flows.failing(), id="w")
    stored.retention.archive(NOW)
    for change in (run.retry, lambda: run.reset("fail"), lambda: run.reset(event_id=1), lambda: run.skip("fail")):
        with pytest.raises(Conflict, match="archived"):
            change()
    assert run.cancel() is False
    with pytest.raises(NotFound, match="ended FAILED"):
        run.signal(flows.go)


def test_id_policies_and_idempotency_keys_keep_their_meaning(stored):
    first = stored.start(flows.plain(), id="w", idempotency_key="k")
    stored.start(flows.plain(), id="w")
    keyed = stored.start(flows.plain(), idempotency_key="alone")
    stored.retention.archive(NOW)
    for policy in ("reject", "allow_if_failed"):
        with pytest.raises(AlreadyStarted):
            stored.start(flows.plain(), id="w", if_closed=policy)
    assert stored.start(flows.plain(), id="w", idempotency_key="k").run_id == first.run_id
    assert stored.start(flows.plain(), idempotency_key="alone").run_id == keyed.run_id
    assert stored.count() == 0
    assert stored.start(flows.plain("third"), id="w").row().generation == 3
    assert (stored.run("w").result(), first.result()) == ("third", "plain")


def test_a_signal_is_still_a_repeat_once_its_run_is_archived(stored):
    stored.start(flows.gated(), id="w").signal(flows.go, idempotency_key="k")
    stored.retention.archive(NOW)
    again = stored.start(flows.gated(), id="w")
    again.signal(flows.go, idempotency_key="k")
    assert again.status is Status.RUNNING


def test_signals_kept_for_the_next_run_are_never_taken(stored):
    stored.start(flows.plain(), id="w")
    stored.run("w").signal(flows.go, keep=True)
    assert stored.retention.archive(NOW).runs == 1
    with pytest.raises(AlreadyStarted):
        stored.start(flows.gated(), id="w", if_closed="reject")
    assert stored.retention.delete(NOW).runs == 1
    assert stored.start(flows.gated(), id="w").result() == "through"


def abandoned_child(engine):
    engine.start(flows.abandoning())
    return engine.run("child"), 2


def continued_as_new(engine):
    return engine.start(flows.looping(3)), 4


def reset_after_it_closed(engine):
    run = engine.start(flows.gated(), signal=flows.go)
    run.reset("note", redeliver=False)
    return engine.run(run.workflow_id), 2


def child_moved_by_a_reset(engine):
    engine.start(flows.abandoning()).reset("note")
    return engine.run("child"), 3


def child_reset_after_its_parent_closed(engine):
    family(engine)
    engine.run("child").reset("note", redeliver=False)
    return engine.run("child"), 3


def later_run_of_an_id_whose_earlier_run_stays(engine):
    engine.start(flows.abandoning(), id="w")
    engine.start(flows.plain(), id="w")
    return engine.run("child"), 3


@pytest.mark.parametrize(
    "arrange",
    [
        abandoned_child,
        continued_as_new,
        reset_after_it_closed,
        child_moved_by_a_reset,
        child_reset_after_its_parent_closed,
        later_run_of_an_id_whose_earlier_run_stays,
    ],
)
def test_a_hierarchy_stays_whole_until_its_last_run_has_been_closed_long_enough(engine, arrange):
    last, size = arrange(engine)
    jump_to(engine, NOON + days(10))
    assert engine.retention.archive(NOW).runs == engine.retention.delete(NOW).runs == 0
    last.signal(flows.go)
    assert engine.retention.archive(days(1)).runs == 0
    assert (engine.retention.archive(NOW).runs, engine.count()) == (size, 0)
    assert (engine.retention.delete(days(1)).runs, engine.retention.delete(NOW).runs) == (0, size)


def test_a_later_unrelated_run_of_the_id_holds_nothing_back(engine):
    old = engine.start(flows.plain(), id="w")
    new = engine.start(flows.looping(1), id="w")
    assert engine.retention.archive(NOW).runs == 1
    assert (old.row().archived, new.status) == (True, Status.RUNNING)


def test_batches_are_bounded_and_get_past_runs_that_must_stay(stored, monkeypatch):
    monkeypatch.setattr(retention, "MOST_ROOTS", 3)
    monkeypatch.setattr(retention, "MOST_EVENTS", 10)
    for _ in range(4):
        stored.start(flows.gated(), signal=flows.go).reset("note", redeliver=False)
    stored.start_many(flows.plain() for _ in range(7))
    sizes = [len(batch) for sweep in stored.runtime.retention.archiving(0) for batch in sweep]
    assert (sum(sizes), max(sizes), stored.count()) == (7, 2, 8)


def test_a_dry_run_counts_what_a_real_one_takes(engine, monkeypatch):
    monkeypatch.setattr(retention, "MOST_ROOTS", 1)
    family(engine)
    engine.retention.archive(NOW)
    for _ in range(3):
        engine.start(flows.plain(), id="w")
    before = rows(engine, [*LIVE, *ARCHIVE])
    assert engine.retention.archive(NOW, dry_run=True).runs == 3
    report = engine.retention.delete(NOW, dry_run=True)
    assert (report.runs, report.workflow_ids) == (5, ["parent", "w"])
    assert rows(engine, [*LIVE, *ARCHIVE]) == before
    assert engine.retention.delete(NOW).runs == 5


@pytest.fixture
def two(postgres_url):
    with (
        Orchestrator(flows, eager=True, database_url=postgres_url) as one,
        Orchestrator(flows, database_url=postgres_url) as other,
    ):
        yield one, other


def once_before(monkeypatch, module, name, act):
    real = getattr(module, name)

    def interrupted(*arguments):
        monkeypatch.setattr(module, name, real)
        act()
        return real(*arguments)

    monkeypatch.setattr(module, name, interrupted)


def test_a_reset_that_commits_just_before_the_move_keeps_its_hierarchy(two, monkeypatch, postgres_url):
    engine, mover = two
    run = family(engine)
    once_before(monkeypatch, ClosedRuns, "lock", lambda: engine.run("child").reset("note", redeliver=False))
    assert mover.retention.archive(NOW).runs == 0
    assert (engine.count(), run.row().archived) == (3, False)
    check(postgres_url)


def test_a_reset_that_the_move_overtakes_is_refused(two, monkeypatch):
    engine, mover = two
    run = family(engine)
    once_before(monkeypatch, saving, "save", lambda: mover.retention.archive(NOW))
    with pytest.raises(Conflict, match="archived"):
        run.reset("note")
    assert engine.count() == 0


def test_a_start_that_the_move_overtakes_follows_the_archived_run(two, monkeypatch):
    engine, mover = two
    old = engine.start(flows.plain(), id="w")
    once_before(monkeypatch, saving, "save", lambda: mover.retention.archive(NOW))
    assert engine.start(flows.gated(), id="w").row().generation == 2
    assert old.row().archived


def test_two_sweeps_at_once_move_each_run_once(two, monkeypatch):
    two[0].start_many(flows.plain() for _ in range(20))
    together, lock = threading.Barrier(2, timeout=30), ClosedRuns.lock
    monkeypatch.setattr(ClosedRuns, "lock", lambda *arguments: (together.wait(), lock(*arguments))[1])
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(lambda engine: engine.retention.archive(NOW).runs, two)) == 20
