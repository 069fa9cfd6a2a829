from datetime import datetime

import pytest
from sqlalchemy import update

from orchestrator import Conflict, Invalid, NotFound, Status, StillRunning, TooLarge, days, hours, minutes, seconds
from tests.flow import flows
from tests.flow.flows import NOON
from tests.support import insides
from tests.support.insides import jump_to, run_until


def slow(engine, length, **options):
    return engine.schedules.create("s", lambda at: flows.slow(at, length), **{"every": minutes(10), **options})


def test_each_occurrence_gets_a_run_that_knows_its_local_time(stored, seen):
    stored.schedules.create("nightly", lambda at: flows.report(at), cron="30 2 * * *", timezone="Europe/Paris")
    run_until(stored, NOON + days(2))
    assert seen == ["2030-01-08T02:30:00+01:00", "2030-01-09T02:30:00+01:00"]
    view = stored.schedules.describe("nightly")
    assert [(run.workflow_id, run.status) for run in view.recent] == [
        ("nightly-2030-01-09T01:30:00Z", Status.COMPLETED),
        ("nightly-2030-01-08T01:30:00Z", Status.COMPLETED),
    ]
    assert stored.run(view.recent[0].workflow_id).describe().tags == {"schedule": "nightly"}
    assert [view.next_at.day, *(time.day for time in stored.schedules.next_times("nightly", 2))] == [10, 10, 11]


@pytest.mark.parametrize(
    ("overlap", "expected", "skipped", "waiting"),
    [
        ("skip", ["12:10", "12:40"], 3, 0),
        ("queue", ["12:10", "12:20"], 0, 3),
        ("allow", ["12:10", "12:20", "12:30", "12:40", "12:50"], 0, 0),
    ],
)
def test_the_overlap_policy_decides_what_happens_beside_an_open_run(stored, seen, overlap, expected, skipped, waiting):
    slow(stored, 25, overlap=overlap)
    run_until(stored, NOON + minutes(55))
    view = stored.schedules.describe("s")
    assert (seen, view.skipped, view.waiting) == (expected, skipped, waiting)


def test_a_queued_occurrence_starts_as_the_earlier_run_closes(engine):
    slow(engine, 25, overlap="queue")
    run_until(engine, NOON + minutes(55))
    second, first = (engine.run(run.workflow_id).describe() for run in engine.schedules.describe("s").recent)
    assert first.close_time <= second.start_time < first.close_time + minutes(1)


def test_cancel_lets_the_earlier_run_compensate_before_the_next_starts(stored, seen):
    slow(stored, 25, overlap="cancel")
    run_until(stored, NOON + minutes(25))
    assert seen == ["12:10", "undo 12:10", "12:20"]
    assert [run.status for run in stored.schedules.describe("s").recent] == [Status.RUNNING, Status.CANCELED]


def test_a_run_that_continued_as_new_still_counts_as_open(engine):
    engine.schedules.create("s", flows.looping(2), every=minutes(10))
    run_until(engine, NOON + minutes(35))
    view = engine.schedules.describe("s")
    assert (view.started, view.skipped) == (1, 2)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["12:40", "12:50"]),
        ({"overlap": "allow"}, ["12:40", "12:50"]),
        ({"missed": "skip"}, ["12:50"]),
        ({"missed": "all"}, ["12:10", "12:20", "12:30", "12:40", "12:50"]),
    ],
)
def test_the_missed_policy_decides_what_runs_after_an_outage(engine, seen, options, expected):
    slow(engine, 0, **options)
    jump_to(engine, NOON + minutes(45))
    run_until(engine, NOON + minutes(55))
    assert seen == expected


def test_a_restart_does_not_count_as_an_outage(engine, seen):
    slow(engine, 0, missed="skip")
    jump_to(engine, NOON + minutes(10))
    insides.settle(engine)
    assert seen == ["12:10"]


def test_a_year_without_a_beat_costs_one_run(engine):
    slow(engine, 0, every=None, cron="* * * * *", overlap="allow")
    jump_to(engine, NOON + days(365))
    assert engine.schedules.describe("s").started == 1


def test_catching_up_on_more_than_a_line_holds_loses_nothing(engine, seen, monkeypatch):
    monkeypatch.setattr("orchestrator.coordinator.schedules.MAX_WAITING", 3)
    slow(engine, 0.1, missed="all")
    jump_to(engine, NOON + minutes(95))
    run_until(engine, NOON + minutes(98))
    assert seen == [f"{NOON + minutes(10 * n):%H:%M}" for n in range(1, 10)]


def test_a_clock_that_is_set_back_repeats_nothing_even_after_the_runs_are_deleted(engine, seen):
    slow(engine, 0)
    run_until(engine, NOON + minutes(25))
    assert engine.retention.delete(seconds(0)).runs == 2
    jump_to(engine, NOON)
    engine.schedules.pause("s")
    engine.schedules.resume("s")
    run_until(engine, NOON + minutes(35))
    assert seen == ["12:10", "12:20", "12:30"]


def test_what_passes_during_a_pause_is_not_made_up_for(engine, seen):
    slow(engine, 0, missed="all")
    view = engine.schedules.pause("s", "incident")
    assert (view.state, view.note, view.next_at) == ("paused", "incident", None)
    run_until(engine, NOON + minutes(35))
    assert engine.schedules.resume("s").note is None
    run_until(engine, NOON + minutes(45))
    assert seen == ["12:40"]


def test_run_now_works_while_paused_and_overlaps_only_by_force(engine):
    engine.schedules.create("s", flows.gated(), every=hours(1), paused=True)
    first = engine.schedules.run_now("s")
    with pytest.raises(Conflict, match=first.workflow_id):
        engine.schedules.run_now("s")
    assert engine.schedules.run_now("s", force=True).status is Status.RUNNING
    first.signal(flows.go)
    assert first.result() == "through"


def test_a_backfill_runs_each_occurrence_that_has_had_no_run(stored, seen):
    slow(stored, 0)
    run_until(stored, NOON + minutes(15))
    stored.retention.archive(seconds(0))
    first, last = datetime(2030, 1, 7, 11, 50), datetime(2031, 1, 1)
    assert [f"{time:%H:%M}" for time in stored.schedules.backfill("s", first, last)] == ["11:50", "12:00"]
    assert stored.schedules.backfill("s", first, last) == []
    assert seen == ["12:10", "11:50", "12:00"]


@pytest.mark.parametrize("overlap", ["skip", "cancel"])
def test_a_backfill_goes_one_at_a_time_and_gives_way_to_the_present(engine, seen, overlap):
    slow(engine, 7, overlap=overlap)
    engine.schedules.backfill("s", datetime(2030, 1, 7, 9), datetime(2030, 1, 7, 9, 50))
    run_until(engine, NOON + minutes(16))
    assert seen == ["09:00", "09:10", "12:10"]


def test_a_pause_stops_a_backfill(engine, seen):
    slow(engine, 7)
    engine.schedules.backfill("s", NOON - hours(1), NOON)
    assert engine.schedules.pause("s").waiting == 0
    run_until(engine, NOON + hours(1))
    assert seen == ["11:10"]


def test_a_backfill_that_cannot_be_meant_is_refused(engine):
    slow(engine, 0)
    with pytest.raises(Invalid, match="after the end"):
        engine.schedules.backfill("s", NOON, NOON - days(1))
    with pytest.raises(Invalid, match="for the past"):
        engine.schedules.backfill("s", NOON + days(1), NOON + days(2))
    with pytest.raises(TooLarge, match="10,000"):
        engine.schedules.backfill("s", NOON - days(3650), NOON)
    assert engine.schedules.describe("s").waiting == 0


def test_a_taken_name_is_replaced_only_on_request_and_stays_paused(engine):
    slow(engine, 0, paused=True)
    with pytest.raises(Conflict, match="already a schedule"):
        slow(engine, 1)
    view = slow(engine, 1, every=hours(1), replace=True)
    assert (view.state, view.every_seconds, view.arguments) == ("paused", 3600, {"length": 1})


def test_a_deleted_schedule_starts_no_more_and_leaves_its_runs(engine):
    slow(engine, 60)
    run_until(engine, NOON + minutes(15))
    engine.schedules.delete("s")
    run_until(engine, NOON + hours(3))
    assert [run.status for run in engine.list().items] == [Status.COMPLETED]
    assert engine.schedules.list() == []


def test_a_misspelt_name_gets_the_nearest(engine):
    engine.schedules.create("nightly", flows.plain(), cron="@daily")
    for verb in (engine.schedules.describe, engine.schedules.pause, engine.schedules.delete):
        with pytest.raises(NotFound, match="Did you mean 'nightly'"):
            verb("nighty")


@pytest.mark.parametrize("damage", [("{", "["), ("Europe/Paris", "Europe/Gone")], ids=["unreadable", "zone"])
def test_a_broken_schedule_shows_its_error_and_stops_no_other(stored, seen, damage):
    for name in ("broken", "sound"):
        stored.schedules.create(name, flows.plain(name), cron="*/10 * * * *", timezone="Europe/Paris")

    schedules = insides.tables.schedules

    def edit(old, new):
        with insides.writing(stored) as connection:
            spec = connection.scalar(schedules.select().with_only_columns(schedules.c.spec).where(broken))
            connection.execute(update(schedules).where(broken).values(spec=spec.replace(old, new, 1)))

    broken = schedules.c.name == "broken"
    edit(*damage)
    run_until(stored, NOON + minutes(25))
    assert seen == ["sound", "sound"]
    assert [bool(view.error) for view in stored.schedules.list()] == [True, False]
    edit(*reversed(damage))
    run_until(stored, NOON + minutes(27))
    assert (seen[2:], stored.schedules.describe("broken").error) == (["broken"], None)


def test_a_wait_that_no_timer_can_end_does_not_run_schedules_for_ever(engine, seen):
    slow(engine, 0)
    with pytest.raises(StillRunning):
        engine.start(flows.gated()).result()
    assert seen == []
