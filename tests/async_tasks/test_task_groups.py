"""What an async task raises inside a task group means what it would outside."""

import asyncio

from orchestrator import CompleteLater, current, task


def test_work_that_is_handed_out_inside_a_task_group_is_handed_out_once(workflows):
    tokens = []

    @task
    async def render() -> str:
        async with asyncio.TaskGroup():
            tokens.append(current().token)
            raise CompleteLater

    run = workflows.start(render())
    assert "handedOut" in [event.type for event in run.history().items]
    [token] = tokens
    workflows.complete_task(token, "done")
    assert run.result() == "done"
