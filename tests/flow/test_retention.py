import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from orchestrator import AlreadyStarted, Conflict, NotFound, Orchestrator, Refused, Status, days, seconds
from orchestrator.model.hierarchy import Removal
from orchestrator.runtime.maintenance import retention
from orchestrator.store.tables import ARCHIVE, LIVE, deleted_runs, departed_parents
from orchestrator.store.writes import saving
from orchestrator.store.writes.closed_runs import ClosedRuns
from tests.faults.checker import check
from tests.flow import flows, lasting
from tests.flow.flows import NOON
from tests.flow.lasting import failing_from, family, once_before, rows
from tests.support.insides import jump_to
from tests.support.waiting import eventually

NOW = seconds(0)


def sweep(engine, **settings):
    runtime = engine.runtime
    job = retention.Retention(runtime.store, runtime.clock, replace(runtime.settings, **settings), runtime.registry)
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
    new = engine.start(flows.gated(), id="w")
    assert engine.retention.archive(NOW).runs == 1
    assert (old.row().archived, new.status) == (True, Status.RUNNING)


def test_batches_are_bounded_and_get_past_runs_that_must_stay(stored, monkeypatch):
    monkeypatch.setattr(retention, "MOST_ROOTS", 3)
    monkeypatch.setattr(retention, "MOST_EVENTS", 10)
    for _ in range(4):
        stored.start(flows.gated(), signal=flows.go).reset("note", redeliver=False)
    stored.start_many(flows.plain() for _ in range(7))
    sizes = [len(batch) for batch in stored.runtime.retention.older_than(Removal.ARCHIVE, 0)]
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


@pytest.mark.parametrize("verbs", [["archive"], ["delete"], ["archive", "delete"]], ids="-".join)
def test_the_closed_runs_of_an_open_chain_go_while_its_handles_and_keys_keep_working(stored, verbs):
    first = stored.start(lasting.ledger(0, 4), id="w", idempotency_key="start")
    first.signal(lasting.entry, 1, idempotency_key="one")
    middle = stored.run("w", stored.run("w").row().id)
    first.signal(lasting.entry, 10)
    for verb in verbs:
        assert getattr(stored.retention, verb)(NOW, dry_run=True).runs == 2
        assert (getattr(stored.retention, verb)(NOW).runs, stored.count()) == (2, 1)
    if "delete" in verbs:
        assert sum(rows(stored, [LIVE.signals, ARCHIVE.signals])) == 1
    repeated = stored.start(lasting.ledger(0, 4), id="w", idempotency_key="start")
    first.signal(lasting.entry, 1, idempotency_key="one")
    assert (repeated.created, first.query("total"), middle.status) == (False, 11, Status.RUNNING)
    middle.signal(lasting.entry, 100)
    repeated.signal(lasting.entry, 1000)
    assert first.result() == middle.result() == repeated.result() == 1111
    stored.retention.delete(NOW)
    assert not any(rows(stored, [*LIVE, *ARCHIVE, deleted_runs]))


@pytest.mark.parametrize("verb", ["archive", "delete"])
def test_signals_that_wait_in_a_chains_backlog_outlive_its_first_run(stored, verb):
    run = stored.start(lasting.account(), id="w")
    for amount in (1, 2):
        run.signal(lasting.entry, amount)
    run.signal(flows.go)
    assert getattr(stored.retention, verb)(NOW).runs == 1
    run.signal(flows.go)
    assert [signal.input for signal in run.describe().signals] == [["1"], ["2"]]
    run.terminate()
    stored.retention.archive(NOW)
    assert [signal.input for signal in run.describe().signals] == [["1"], ["2"]]
    stored.retention.delete(NOW)
    assert not any(rows(stored, [*LIVE, *ARCHIVE, deleted_runs]))


def test_an_update_is_not_applied_again_once_its_run_has_been_deleted(engine):
    run = engine.start(lasting.account())
    assert run.update(lasting.deposit, 5, idempotency_key="k") == 5
    run.signal(flows.go)
    engine.retention.delete(NOW)
    with pytest.raises(Refused, match="answered before"):
        run.update(lasting.deposit, 5, idempotency_key="k")


@pytest.mark.parametrize(("parent", "taken"), [(lasting.supervising, 1), (lasting.audited, 0)])
def test_a_child_that_continues_as_new_sheds_its_runs_unless_its_parent_is_kept_longer(engine, parent, taken):
    run = engine.start(parent())
    engine.run("ledger").signal(lasting.entry, 1)
    assert engine.retention.delete(NOW).runs == taken
    for amount in (2, 3):
        engine.run("ledger").signal(lasting.entry, amount)
    assert run.result() == 6


def test_a_workflows_own_periods_replace_the_settings_for_it_and_its_children(stored):
    brief, usual = stored.start(lasting.brief()), stored.start(flows.plain())
    stored.start(lasting.audited())
    for amount in range(3):
        stored.run("ledger").signal(lasting.entry, amount)
    jump_to(stored, NOON + days(1.5))
    sweep(stored)
    assert (brief.row().archived, stored.run("of-brief").row().archived, usual.row().archived) == (True, True, False)
    for day, settings, left in [(3, {}, 5), (50, {"delete_after_days": 30}, 4), (101, {}, 0)]:
        jump_to(stored, NOON + days(day))
        sweep(stored, **settings)
        assert sum(rows(stored, [LIVE.runs, ARCHIVE.runs])) == left
        assert stored.retention.delete(NOW, dry_run=True).runs == (day == 3)


def test_a_beat_without_the_code_applies_a_workflows_own_period(tmp_path):
    url = f"sqlite:///{tmp_path}/r.db"
    with Orchestrator(lasting.brief, flows.plain, database_url=url) as engine, engine.running(reaper=False):
        engine.start(lasting.brief()).result()
    with Orchestrator(flows.plain, eager=True, database_url=url) as beat:
        beat.runtime.clock.skew += retention.DAY * 3
        sweep(beat)
        assert beat.count() == 0


@pytest.mark.parametrize("verb", ["archive", "delete"])
def test_a_huge_hierarchy_goes_in_bounded_transactions_and_an_interruption_strands_nothing(stored, monkeypatch, verb):
    stored.start(lasting.tree(4), id="w")
    monkeypatch.setattr(retention, "MOST_EVENTS", 30)
    removal = Removal(verb)
    sizes = [len(batch) for batch in stored.runtime.retention.older_than(removal, 0, dry_run=True)]
    assert (sum(sizes), max(sizes) <= 6) == (21, True)
    with failing_from(monkeypatch, ClosedRuns, "take", call=2), pytest.raises(KeyboardInterrupt):
        getattr(stored.retention, verb)(NOW)
    assert stored.count() == 21 - sizes[1]
    with pytest.raises((Conflict, NotFound)):
        stored.run("w").reset(event_id=1)
    sweep(stored)
    assert not any(rows(stored, [*LIVE, departed_parents]))
    assert rows(stored, [ARCHIVE.runs]) == [21 * (verb == "archive")]


@pytest.fixture
def two(postgres_url):
    with (
        Orchestrator(flows, eager=True, database_url=postgres_url) as one,
        Orchestrator(flows, database_url=postgres_url) as other,
    ):
        yield one, other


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
