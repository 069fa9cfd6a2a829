"""The line of a limit or a rate serves the highest priority first, and equals in the order that they came."""

import random

import msgspec
import pytest
from sqlalchemy import delete, select, update

from orchestrator import Limit, Rate, Signal, Start, Steps, each, graph, hours, minutes, script, seconds, task
from orchestrator.model.documents import dump
from orchestrator.model.state import NodeInfo
from tests.faults.checker import check
from tests.flow import flows
from tests.flow.test_pacing import started, within_rate
from tests.support import insides
from tests.support.insides import tables

go = Signal("go")
PRIORITIES = [0, *random.Random(1).choices([0, 0, 10, 90, 100], k=40)]


@task(rate=Rate(1, per=minutes(1)))
def call(label: int) -> None:
    flows.seen.append(label)


@task(rate=Rate(1, per=minutes(1)), limit=Limit(1))
def limited_call(label: int) -> None:
    flows.seen.append(label)


@task
def free_call(label: int) -> None:
    flows.seen.append(label)


@graph
def paced_task(start: Start, label: int) -> None:
    start.then(call(label))


@graph
def paced_and_limited_task(start: Start, label: int) -> None:
    start.then(limited_call(label))


@graph(rate=Rate(1, per=minutes(1)))
def paced_graph(start: Start, label: int) -> None:
    start.then(free_call(label))


@script(rate=Rate(1, per=minutes(1)))
def paced_script(label: int) -> Steps[None]:
    yield from free_call(label)


@graph(limit=Limit(1))
def limited_graph(start: Start, label: int) -> None:
    start.then(go.wait()).then(free_call(label))


@graph
def many(start: Start, labels: list[int]) -> None:
    start.then(each(labels, call))


def in_order(labels):
    return sorted(labels, key=lambda label: -PRIORITIES[label])


def listed(engine):
    return insides.count_rows(engine, tables.rate_waiters)


@pytest.mark.parametrize("workflow", [paced_task, paced_graph, paced_script])
def test_a_rate_serves_by_priority_and_then_by_arrival_and_is_never_exceeded(stored, seen, workflow):
    runs = [stored.start(workflow(label), priority=priority) for label, priority in enumerate(PRIORITIES)]
    for run in runs:
        run.result()
    assert seen == [0, *in_order(range(1, len(runs)))]
    times = started(*runs)
    assert within_rate(times, 1, minutes(1)) and times[-1] - times[0] < len(runs) * seconds(64)
    assert listed(stored) == 0
    check(stored.settings.database_url)


def test_a_line_keeps_its_order_through_an_outage(engine, seen):
    runs = [engine.start(paced_task(label), priority=priority) for label, priority in enumerate(PRIORITIES)]
    insides.jump(engine, hours(1))
    for run in runs:
        run.result()
    assert seen == [0, *in_order(range(1, len(runs)))]
    assert within_rate(started(*runs), 1, minutes(1))


def test_canceled_and_paused_work_does_not_hold_the_head_of_a_line(engine, seen):
    low = engine.start(many([0, 1, 2, 3]))
    engine.start(paced_task(4), priority=90).cancel()
    paused = engine.start(paced_task(5), priority=80)
    paused.pause()
    engine.start(paced_task(6), priority=70)
    low.result()
    paused.resume()
    paused.result()
    assert seen == [0, 6, 1, 2, 3, 5]
    assert listed(engine) == 0


def test_waiters_that_the_first_release_stored_keep_their_order_behind_a_priority(engine, seen):
    old = engine.start(many([0, 1, 2, 3]))
    with insides.writing(engine) as connection:
        connection.execute(delete(tables.rate_waiters))
        for seq, document in connection.execute(select(tables.nodes.c.seq, tables.nodes.c.info)).all():
            info = msgspec.structs.replace(msgspec.json.decode(document, type=NodeInfo), booking=None)
            connection.execute(update(tables.nodes).where(tables.nodes.c.seq == seq).values(info=dump(info)))
    later = engine.start(paced_task(4))
    engine.start(paced_task(5), priority=90)
    old.result(), later.result()
    assert seen == [0, 5, 1, 2, 3, 4]


def test_a_workflows_limit_serves_by_priority_and_then_by_arrival(stored, seen):
    runs = [stored.start(limited_graph(label), priority=priority) for label, priority in enumerate(PRIORITIES)]
    for run in reversed(runs):
        run.signal(go)
    assert seen == [0, *in_order(range(1, len(runs)))]
    check(stored.settings.database_url)


def test_a_task_that_has_a_limit_and_a_rate_waits_only_behind_the_holder(stored, seen):
    runs = [stored.start(paced_and_limited_task(label), priority=one) for label, one in enumerate(PRIORITIES)]
    for run in runs:
        run.result()
    assert seen == [0, 1, *in_order(range(2, len(runs)))]
