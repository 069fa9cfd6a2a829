import asyncio
import threading

import pytest

from orchestrator import (
    Invalid,
    Signal,
    Status,
    any_of,
    current_script,
    days,
    each,
    graph,
    hours,
    parallel,
    race,
    script,
    seconds,
    sleep,
    task,
    until,
)
from tests.messages.flows import close

vote = Signal("vote", int)
began, stopped = threading.Event(), threading.Event()


@task
def work(name: str) -> str:
    return name


@task
def unbook() -> None: ...


@task
async def hang() -> None:
    began.set()
    try:
        await asyncio.Event().wait()
    finally:
        stopped.set()


@script
def slow_child():
    yield work("book").undo(unbook())
    yield days(30)


def late(name):
    return work(name).options(delay=days(1))


def rivals():
    return late("a"), slow_child().options(id="child"), each(["b", "c"], late), parallel(late("d"), sleep(days(2)))


@script
def generator_race(cancel: bool):
    won = yield from race(hours(1), *rivals(), cancel=cancel)
    yield work("next")
    yield work("last").named("last")
    return won.index


@script
async def async_race(cancel: bool):
    won = await race(hours(1), *rivals(), cancel=cancel)
    await work("next")
    await work("last").named("last")
    return won.index


@graph
def graph_race(start, cancel: bool):
    shared = start.then(late("shared"))
    chain = start.then(late("a")).then(work("b"))
    child = start.then(slow_child().options(id="child"))
    won = any_of(start.then(hours(1)), chain, child, shared.then(late("c")), cancel=cancel)
    won.then(work("next")).then(work("last").named("last"))
    shared.then(work("kept"))


@script
async def election():
    won = await race(each(range(3), lambda _: vote.wait(), limit=2), hours(1))
    return [won.value, await vote.wait()]


@script
def mixed():
    won = yield from race(each([late("a"), vote.wait()], lambda step: step), hours(1))
    return won.index


@graph
def graph_election(start):
    return any_of(start.then(each(range(3), lambda _: vote.wait())), start.then(hours(1)))


@script
async def quorum():
    votes = []
    current_script().on(vote, votes.append)
    return (await race(until(lambda: len(votes) >= 2), late("a"), cancel=True)).index


@script
async def hedge():
    return (await race(hang(), close.wait(), cancel=True)).index


def names(engine):
    return [call.args.get("name", call.name) for call in engine.calls()]


@pytest.mark.parametrize("flow", [generator_race, async_race])
def test_a_race_cancels_its_losers_only_if_it_is_asked_to(engine, flow):
    engine.replay_every_yield()
    before = engine.now
    assert engine.result(flow(True)) == 0
    assert (sorted(names(engine)), engine.run("child").status) == (["book", "last", "next", "unbook"], Status.CANCELED)
    assert engine.now - before < hours(2)
    assert engine.result(flow(False)) == 0
    assert {"a", "b", "d"} < set(names(engine))
    assert engine.run("child").status is Status.COMPLETED


def test_a_graph_cancels_only_what_leads_nowhere_else(engine):
    assert engine.start(graph_race(True)).wait().status is Status.COMPLETED
    assert sorted(names(engine)) == ["book", "kept", "last", "next", "shared", "unbook"]


@pytest.mark.parametrize("flow", [generator_race, async_race, graph_race])
def test_a_reset_after_the_race_leaves_the_losers_canceled(engine, flow):
    run = engine.start(flow(True))
    run.result()
    for _ in range(2):
        engine.run(run.workflow_id).reset("last")
        assert engine.run(run.workflow_id).wait().status is Status.COMPLETED
    assert names(engine).count("last") == 3
    assert names(engine).count("book") == 1
    assert "a" not in names(engine)


@pytest.mark.parametrize("flow", [generator_race, graph_race])
def test_a_reset_at_the_winner_runs_the_whole_race_again(engine, flow):
    run = engine.start(flow(True))
    run.result()
    run.reset("sleep")
    assert engine.run(run.workflow_id).wait().status is Status.COMPLETED
    assert names(engine).count("book") == names(engine).count("unbook") == 2


def test_a_map_of_waits_can_win_or_lose_a_race_and_takes_no_signal_afterwards(engine):
    engine.replay_every_yield()
    winning, losing = engine.start(election()), engine.start(election())
    for number in range(4):
        winning.signal(vote, number)
    losing.signal(vote, 0)
    engine.advance(hours(2))
    losing.signal(vote, 1)
    assert (winning.result(), losing.result()) == ([[0, 1, 2], 3], [None, 1])
    assert engine.result(graph_election()) is None
    assert (engine.result(mixed()), names(engine)) == (1, ["a"])


def test_a_condition_can_win_a_race(engine):
    run = engine.start(quorum())
    run.signal(vote, 1), run.signal(vote, 2)
    assert (run.result(), engine.steps) == (0, [])


def test_a_running_async_task_that_loses_is_canceled(embedded):
    run = embedded.start(hedge())
    assert began.wait(30)
    run.signal(close)
    assert run.result(seconds(30)) == 1
    assert stopped.is_set()


def test_a_json_graph_cancels_its_losers(engine):
    tasks = [
        {"id": "slow", "action": "work", "input": {"name": "slow"}, "delay": 100},
        {"id": "soon", "sleep": 1},
        {
            "id": "next",
            "action": "work",
            "input": {"name": "next"},
            "dependsOn": ["slow", "soon"],
            "cancelLosers": True,
        },
    ]
    with pytest.raises(Invalid, match="applies only with"):
        engine.start_graph({"tasks": tasks})
    tasks[-1]["join"] = "any"
    engine.start_graph({"tasks": tasks}).result()
    assert names(engine) == ["next"]
