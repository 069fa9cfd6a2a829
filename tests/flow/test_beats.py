"""Exactly one run for each occurrence, whatever the beats do."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from orchestrator import Orchestrator, Unavailable, hours, minutes, seconds
from orchestrator.store.store import Schedules
from tests.flow import flows
from tests.flow.flows import NOON
from tests.support.insides import jump_to
from tests.support.waiting import eventually

NEW_YORK = ZoneInfo("America/New_York")


@pytest.fixture
def beats_on():
    """Two engines with no worker, whose ticks the test makes."""
    with ExitStack() as stack:
        yield lambda url: [stack.enter_context(Orchestrator(flows, database_url=url)) for _ in range(2)]


@pytest.mark.parametrize(
    ("day", "length", "quarters", "half_past_two"),
    [((2030, 3, 10), 23, 92, "07:00"), ((2030, 11, 3), 25, 100, "07:30")],
    ids=["short", "long"],
)
def test_two_beats_start_each_occurrence_once_across_a_clock_change(
    beats_on, postgres_url, day, length, quarters, half_past_two
):
    beats, together = beats_on(postgres_url), threading.Barrier(2, timeout=30)
    midnight = datetime(*day, tzinfo=NEW_YORK).astimezone(UTC)
    jump_to(beats[0], midnight - minutes(5))
    for name, cron in {"two": "30 2 * * *", "one": "30 1 * * *", "quarters": "*/15 * * * *"}.items():
        beats[0].schedules.create(name, flows.plain(), cron=cron, timezone=NEW_YORK.key, overlap="allow")

    def beat(engine):
        for quarter in range(length * 4):
            jump_to(engine, midnight + minutes(15 * quarter) + seconds(1))
            together.wait()
            engine.runtime.scheduler.tick()
            together.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(beat, beats))
    ids = [run.workflow_id for run in beats[0].list(limit=200).items]
    assert Counter(id.partition("-")[0] for id in ids) == {"two": 1, "one": 1, "quarters": quarters}
    assert len(set(ids)) == len(ids) == sum(view.started for view in beats[0].schedules.list())
    assert f"two-{midnight:%Y-%m-%d}T{half_past_two}:00Z" in ids


@pytest.mark.parametrize("point", ["before the commit", "after the commit"])
def test_a_beat_that_dies_while_it_starts_a_run_leaves_exactly_one_run(beats_on, database_url, monkeypatch, point):
    dying, other = beats = beats_on(database_url)
    jump_to(dying, NOON)
    dying.schedules.create("s", flows.plain(), every=hours(1), overlap="allow")
    for engine in beats:
        jump_to(engine, NOON + hours(1))

    def die(*_):
        raise Unavailable("gone")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(
            *((Schedules, "save") if point == "before the commit" else (dying.runtime.scheduler, "_announce")), die
        )
        dying.runtime.scheduler.tick()
    assert other.count() == (point == "after the commit")
    other.runtime.scheduler.tick()
    assert (other.count(), other.schedules.describe("s").started) == (1, 1)


def test_a_beat_that_is_stuck_on_one_schedule_holds_no_other_up(beats_on, postgres_url):
    stuck, other = beats_on(postgres_url)
    jump_to(other, NOON)
    for name in "ab":
        other.schedules.create(name, flows.plain(), every=hours(1))
    jump_to(other, NOON + hours(1))
    with stuck.runtime.scheduler.locked("a"):
        other.runtime.scheduler.tick()
    assert [(view.started, view.error) for view in other.schedules.list()] == [(0, None), (1, None)]


def test_beats_without_the_code_run_what_a_worker_declares(processes, cluster_env, ledger, tmp_path):
    (tmp_path / "clockwork.py").write_text(
        "from datetime import datetime\n"
        "from orchestrator import *\n"
        "from tests.support.ledger import record\n"
        "@task\n"
        "def chime(at: datetime) -> None: record('chime', at=at.timestamp())\n"
        "@graph\n"
        "def clock(start: Start, at: datetime) -> None: start.then(chime(at))\n"
        "Schedule('clock', lambda at: clock(at), every=seconds(1), overlap='allow', missed='all')\n"
    )
    first, _ = (processes.orchestrator("beat", env=cluster_env) for _ in range(2))
    processes.orchestrator("worker", "clockwork", env=cluster_env)
    ledger.wait_for("chime", 2, timeout=90)
    first.kill()
    ledger.wait_for("chime", ledger.count("chime") + 2)

    def gaps():
        times = sorted(entry["at"] for entry in ledger.entries("chime"))
        return {later - earlier for earlier, later in pairwise(times)}

    eventually(lambda: gaps() == {1})
