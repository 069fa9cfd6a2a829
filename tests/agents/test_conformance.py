"""Pydantic AI's own suite for durable engines."""

import asyncio

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from orchestrator import Orchestrator, RunFailed, script, seconds
from orchestrator.model.spec import Kind
from orchestrator.model.state import State
from orchestrator.pydantic_ai import OrchestratorDurability
from orchestrator.testing import check_history


class Engine:
    """A real worker runs the agent. A recovery replays the stored run, and one from the middle resets it there."""

    name = "orchestrator"

    def __init__(self, path):
        @script
        async def ask(prompt: str) -> str:
            self.output = (await self.agent.run(prompt)).output
            return self.output

        self.script = ask
        self.engine = Orchestrator(ask, database_url=f"sqlite:///{path}")

    def durability(self):
        return OrchestratorDurability()

    async def run(self, agent, prompt):
        self.agent = agent
        return await self._report(await self.engine.aio.start(self.script(prompt)))

    async def recover(self, run, *, after=None):
        handle = self.engine.aio.run(run.id)
        if after is not None:
            await handle.reset([node.spec.name for node in await self._units(handle)][after])
            return await self._report(handle)
        self.output = None
        await asyncio.to_thread(check_history, self.script, handle.sync)
        replayed = await self._report(handle)
        replayed.output = self.output
        return replayed

    async def _units(self, handle):
        return [node for node in await handle.outline() if node.spec.kind is Kind.CLOSURE]

    async def _report(self, handle):
        try:
            output = await handle.result(seconds(60))
        except RunFailed as failed:
            output = failed
        units = await self._units(handle)
        names = {
            state: [node.spec.name.removeprefix(self.agent.name) for node in units if node.state is state]
            for state in (State.SUCCEEDED, State.FAILED)
        }
        return EngineRun(handle.workflow_id, output, names[State.SUCCEEDED], failed=names[State.FAILED])


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    engine = Engine(tmp_path_factory.mktemp("conformance") / "runs.db")
    with engine.engine, engine.engine.running():
        yield engine


class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def engine(self, running):
        return running
