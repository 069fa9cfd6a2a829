"""Rates, debounce, delays and priorities."""

import pytest

from orchestrator import (
    Debounce,
    Node,
    Rate,
    Retry,
    Start,
    Status,
    Steps,
    days,
    each,
    graph,
    hours,
    minutes,
    script,
    task,
)
from orchestrator.model.events import EventType
from tests.faults.checker import check
from tests.flow import flows
from tests.flow.flows import NOON, note
from tests.support import insides
from tests.support.insides import now, run_until


@task(rate=Rate(5, per=minutes(1), key="{host}"), retry=Retry(attempts=8, factor=1))
def fetch(host: str, n: int) -> None:
    flows.seen.append((host, n))
    if n < 0:
        raise ValueError


@graph
def crawl(start: Start, host: str, pages: list[int]) -> None:
    start.then(each(pages, lambda n: fetch(host, n)))


def started(*runs):
    events = (event for run in runs for event in run.history(limit=1000).items)
    return sorted(event.time for event in events if event.type is EventType.STARTED)


def within_rate(times, count, period):
    return all(later - earlier >= period for earlier, later in zip(times, times[count:], strict=False))


def test_a_rate_spaces_work_in_order_and_wastes_little(stored, seen):
    run = stored.start(crawl("a", list(range(21))))
    run.result()
    times = started(run)
    assert seen == [("a", n) for n in range(21)]
    assert within_rate(times, 5, minutes(1)) and times[-1] - times[0] < minutes(5)
    check(stored.settings.database_url)


def test_a_long_line_on_one_key_delays_no_other_key(engine):
    engine.start(crawl("a", list(range(50))))
    assert engine.start(crawl("b", [0])).status is Status.COMPLETED


def test_retries_count_against_a_rate(engine):
    run = engine.start(crawl("a", [-1]))
    run.wait()
    assert len(started(run)) == 8 and within_rate(started(run), 5, minutes(1))


def test_a_line_that_fell_due_during_an_outage_does_not_burst(engine):
    run = engine.start(crawl("a", list(range(21))))
    insides.jump(engine, hours(1))
    run.result()
    assert len(started(run)) == 21 and within_rate(started(run), 5, minutes(1))


def test_canceled_work_gives_its_places_back(engine):
    canceled = engine.start(crawl("a", list(range(100))))
    canceled.cancel()
    run = engine.start(crawl("a", [0]))
    assert run.wait(minutes(1)).status is Status.COMPLETED


@graph(rate=Rate(1, per=minutes(1)))
def paced_graph(start: Start) -> None:
    start.then(note("a")).then(note("b"))


@script(rate=Rate(1, per=minutes(1)))
def paced_script() -> Steps[None]:
    yield from note("a")
    yield from note("b")


@pytest.mark.parametrize("workflow", [paced_graph, paced_script])
def test_a_workflows_rate_paces_its_runs_and_not_their_steps(engine, seen, workflow):
    runs = [engine.start(workflow()) for _ in range(3)]
    assert seen == ["a", "b"]
    runs[-1].result()
    assert within_rate([started(run)[0] for run in runs], 1, minutes(1))


@graph(debounce=Debounce(minutes(5), key="{page}"), timeout=minutes(1))
def reindex(start: Start, page: str, version: int) -> Node[str]:
    return start.then(note(f"{page}{version}"))


def test_debounced_starts_become_one_run_with_the_last_input(stored, seen):
    first, other = stored.start(reindex("a", 1)), stored.start(reindex("b", 1))
    run_until(stored, NOON + minutes(4))
    second = stored.start(reindex("a", 2))
    assert (second.run_id, second.created) == (first.run_id, False)
    run_until(stored, NOON + minutes(8))
    assert seen == [other.result()] == ["b1"]
    assert first.result() == "a2"
    assert stored.start(reindex("a", 3)).result() == "a3"
    check(stored.settings.database_url)


def test_a_start_after_a_debounced_run_was_canceled_makes_a_new_one(engine):
    engine.start(reindex("a", 1)).cancel()
    assert engine.start(reindex("a", 2)).result() == "a2"


def test_a_delayed_run_begins_at_its_time_and_its_timeout_counts_from_then(engine, seen):
    run = engine.start(flows.gated(), delay=days(3), timeout=minutes(1))
    run.signal(flows.go)
    run_until(engine, NOON + days(3) - minutes(1))
    assert seen == []
    assert run.result() == "through"
    assert now(engine) >= NOON + days(3)


@graph
def as_graph(start: Start, label: str) -> None:
    start.then(note(label)).then(each([1], lambda _: note(label)))


@script
def as_script(label: str) -> Steps[None]:
    yield from note(label)
    yield from note(label)


@graph
def as_parent(start: Start, label: str) -> None:
    start.then(as_script(label))


@pytest.mark.parametrize("workflow", [as_graph, as_script, as_parent])
def test_a_runs_tasks_and_children_have_its_priority(engine, seen, workflow):
    engine.start_many(workflow(str(priority)).options(priority=priority) for priority in (0, 1, 9, 5))
    assert "".join(seen) == "99551100"
