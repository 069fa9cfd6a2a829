"""The lifespan, and how it and the middleware reach each kind of worker."""

import asyncio
from contextlib import contextmanager
from types import ModuleType

import pytest

from orchestrator import DefinitionError, Orchestrator, RunFailed, StillRunning, current, graph, minutes, seconds, task
from tests.application import shop


@task
def look() -> str:
    return current().resources


@task
async def cancel_all() -> None:
    for other in asyncio.all_tasks() - {asyncio.current_task()}:
        other.cancel()


@graph
def flow(start):
    return start.then(cancel_all()).then(look())


@pytest.mark.parametrize("is_async", [False, True])
def test_it_opens_once_before_any_task_and_closes_when_the_worker_stops(tmp_path, is_async):
    notes = []

    def plain():
        notes.append("open")
        yield "pool"
        notes.append("close")

    async def awaited():
        with contextmanager(plain)() as pool:
            yield pool

    with Orchestrator(
        flow, database_url=f"sqlite:///{tmp_path}/a.db", lifespan=awaited if is_async else plain
    ) as engine:
        runs = engine.start_many([flow()])
        assert notes == []
        with engine.running(4):
            assert notes == ["open"]
            assert [run.result(seconds(60)) for run in runs] + [engine.start(flow()).result(seconds(60))] == [
                "pool"
            ] * 2
            assert notes == ["open"]
        assert notes == ["open", "close"]


def test_an_embedded_worker_raises_its_error_and_can_be_run_again(tmp_path):
    def lifespan():
        yield pools.pop()

    pools = []
    with Orchestrator(flow, database_url=f"sqlite:///{tmp_path}/a.db", lifespan=lifespan) as engine:
        with pytest.raises(IndexError), engine.running(2):
            pass
        pools.append("pool")
        with engine.running(2):
            assert engine.start(flow()).result(seconds(60)) == "pool"


def test_while_it_fails_steps_are_blocked_and_lose_no_attempt(workflows):
    def lifespan():
        yield pools.pop()

    pools = []
    workflows.lifespan = lifespan
    run = workflows.start(flow())
    workflows.advance(minutes(5))
    with pytest.raises(StillRunning, match="lifespan could not be opened"):
        run.result()
    pools.append("pool")
    workflows.advance(minutes(2))
    assert run.result() == "pool"
    assert [call.attempt for call in workflows.calls()] == [1, 1]


def test_a_test_never_opens_the_applications_lifespan_unasked(workflows):
    def lifespan():
        yield "real"

    engine = Orchestrator(flow, lifespan=lifespan)
    with pytest.raises(RunFailed, match=r"Set workflows\.resources"):
        engine.start(flow()).result()
    workflows.resources = "fake"
    assert engine.start(flow()).result() == "fake"
    workflows.lifespan = engine.lifespan
    assert engine.start(flow()).result() == "real"


def test_mistakes_are_refused_with_the_remedy(workflows):
    with pytest.raises(DefinitionError, match="no parameters"):
        Orchestrator(flow, lifespan=lambda app: None)
    workflows.lifespan = lambda: "pool"
    with pytest.raises(StillRunning, match="must yield"):
        workflows.result(flow())
    other = ModuleType("other")
    other.engine = Orchestrator(flow, middleware=[shop.Tenants()])
    with pytest.raises(DefinitionError, match="Two engines"):
        Orchestrator(shop, other)
