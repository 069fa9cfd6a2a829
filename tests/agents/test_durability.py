"""What an agent does in a script, beyond what the conformance suite asks."""

import asyncio
import threading
from dataclasses import dataclass

import pytest
from pydantic_ai import Agent, ModelRetry, RunContext, UsageLimits
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from orchestrator import DefinitionError, Invalid, Retry, RunFailed, Status, current, days, minutes, script
from orchestrator.pydantic_ai import OrchestratorDurability, resolve_external_event
from orchestrator.testing import check_history


def agent_on(model=None, *capabilities, **options):
    return Agent(model or TestModel(), name="a", capabilities=[*capabilities, OrchestratorDurability(**options)])


def start(workflows, agent, **options):
    @script
    async def ask() -> str:
        return (await agent.run("go", **options)).output

    workflows.replay_every_yield()
    return workflows.start(ask())


def failing(*errors):
    """A model that raises each of these in turn, and then answers."""

    def respond(messages, info):
        model.calls += 1
        if model.calls <= len(errors):
            raise errors[model.calls - 1]
        return ModelResponse(parts=[TextPart("done")])

    model = FunctionModel(respond)
    model.calls = 0
    return model


def test_each_call_is_a_named_step_that_runs_once_with_live_dependencies(workflows):
    @dataclass
    class Deps:
        lock: object

    agent, calls = agent_on(), []

    @agent.instructions
    def plain_function():
        return "Be brief."

    @agent.tool
    def look(context: RunContext[Deps]) -> str:
        with context.deps.lock:
            calls.append(current().attempt)
        if len(calls) == 1:
            raise ModelRetry("Once more.")
        return "seen"

    run = start(workflows, agent, deps=Deps(threading.Lock()))
    assert (run.result(), calls) == ('{"look":"seen"}', [1, 1])
    names = [node.spec.name for node in run.outline()][1:]
    assert names == ["a.request", "a.tool.look", "a.request-2", "a.tool.look-2", "a.request-3"]


def test_outside_a_script_the_agent_is_unchanged():
    assert asyncio.run(agent_on(failing(), stream=True).run("go")).output == "done"


def test_a_passing_model_error_is_retried_and_a_wait_that_it_asks_for_costs_no_attempt(workflows):
    limited = ModelHTTPError(429, "m", headers={"retry-after": "120"})
    model, began = failing(ModelHTTPError(503, "m"), limited, limited, limited), workflows.now
    assert start(workflows, agent_on(model)).result() == "done"
    assert minutes(6) <= workflows.now - began < minutes(7)


def test_a_lasting_model_error_reaches_the_script_with_its_class(workflows):
    agent = agent_on(model := failing(ModelHTTPError(401, "m", {"why": "x" * 50_000})))

    @script
    async def careful() -> int:
        try:
            await agent.run("go")
        except ModelHTTPError as error:
            return error.status_code

    assert (workflows.result(careful()), model.calls) == (401, 1)


def test_a_failed_run_is_retried_from_its_failed_request(workflows):
    run = start(workflows, agent_on(failing(ModelHTTPError(401, "m"))))
    with pytest.raises(RunFailed, match="401"):
        run.result()
    assert run.retry().result() == "done"


def test_a_tool_takes_its_own_options(workflows):
    agent, attempts = agent_on(tool_options={"retry": Retry(attempts=1)}), []

    @agent.tool_plain(metadata={"orchestrator": {"retry": Retry(attempts=5)}})
    async def flaky() -> str:
        attempts.append(current().attempt)
        raise ConnectionError("down")

    with pytest.raises(RunFailed, match=r"ConnectionError in a\.tool\.flaky"):
        start(workflows, agent).result()
    assert attempts == [1, 2, 3, 4, 5]
    with pytest.raises(DefinitionError, match="Did you mean 'timeout'"):
        OrchestratorDurability(model_options={"timout": days(1)})


def test_what_a_delegate_uses_counts_towards_a_limit_which_fails_the_run(workflows):
    agent, delegate = agent_on(), Agent(TestModel())

    @agent.tool
    async def consult(context: RunContext) -> str:
        return (await delegate.run("help", usage=context.usage)).output

    with pytest.raises(RunFailed, match="request_limit of 2"):
        start(workflows, agent, usage_limits=UsageLimits(request_limit=2)).result()


def test_a_runs_timeout_counts_in_the_scripts_time(workflows):
    async def wait_a_day(context, requests):
        await asyncio.sleep(days(1).total_seconds())
        return requests.build_results(approve_all=True)

    agent = agent_on(None, HandleDeferredToolCalls(wait_a_day))
    agent.tool_plain(name="pay", requires_approval=True)(lambda: "paid")

    @script
    async def within(limit: float) -> str:
        return (await agent.run("go", timeout=limit)).output

    assert "paid" in workflows.result(within(days(2).total_seconds()))
    with pytest.raises(RunFailed, match="RunTimedOut"):
        workflows.result(within(3600))


def test_messages_have_the_same_times_and_ids_in_a_replay(workflows):
    agent, seen = agent_on(), set()

    @script
    async def remember() -> None:
        seen.add((await agent.run("go")).all_messages_json())

    check_history(remember, workflows.start(remember()))
    assert len(seen) == 1


@pytest.mark.parametrize("answered", [True, False])
def test_a_token_answers_a_wait_for_an_approval_until_it_times_out(workflows, answered):
    tokens = []

    async def notify(context, requests, token):
        tokens.append((token, requests.approvals[0].tool_call_id))

    agent = agent_on(None, HandleDeferredToolCalls(notify, timeout=days(2)))
    agent.tool_plain(name="pay", requires_approval=True)(lambda: "paid")
    run = start(workflows, agent)
    [(token, call_id)] = tokens
    assert run.status is Status.RUNNING
    if answered:
        asyncio.run(resolve_external_event(workflows, token, {"approvals": {call_id: True}}))
    assert ("paid" if answered else "No answer came within 2 days") in run.result()
    assert len(tokens) == 1
    with pytest.raises(Invalid, match="not the token"):
        asyncio.run(resolve_external_event(workflows, call_id, None))


def test_a_stream_has_each_piece_of_text_and_stores_each_event_once(workflows):
    seen = []

    async def own_handler(context, events):
        seen.extend([event.event_kind async for event in events])

    agent = agent_on(TestModel(custom_output_text="It is a teapot."), stream=True, event_stream_handler=own_handler)
    agent.tool_plain(name="look")(lambda: "x" * 20_000)
    run = start(workflows, agent)
    assert "".join(event.data["text"] for event in run.events(types="chunk")) == run.result() == "It is a teapot."
    call, result, text = (event.data for event in run.events(types="progress"))
    assert (call["kind"], call["tool"], result["cut"], text["text"]) == ("tool_call", "look", True, "It is a teapot.")
    assert {"part_delta", "function_tool_call"} < set(seen)
