"""The capability that makes an agent durable."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    DurabilityEngineSpec,
    ExternalEventWaiter,
    conversation_id_from_run_id,
    replay_scope,
)
from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_ai.messages import AgentStreamEvent
from pydantic_ai.models import Model
from pydantic_ai.tools import AgentDepsT

from orchestrator.authoring.scripts.context import current_script, in_script
from orchestrator.authoring.steps import sleep
from orchestrator.pydantic_ai import internals, streaming
from orchestrator.pydantic_ai.steps import METADATA_KEY, Backend, StepOptions, check_options
from orchestrator.pydantic_ai.waits import Waiter


@dataclass(init=False)
class OrchestratorDurability(internals.WatchesModelStreams[AgentDepsT]):
    """In an async script, each model request and tool call of the agent is a step. Elsewhere, it changes nothing."""

    engine_spec = DurabilityEngineSpec(
        engine_name="orchestrator",
        durable_unit_noun="step",
        durable_container_noun="script",
        codec=JSON_CODEC,
        serialization_failure=lambda error: UserError(f"A step's result must be serializable by Pydantic: {error}"),
        # A script's loop does no I/O, so a step that needs a connection opens it itself.
        toolset_lifecycles={
            "function": "enter-outside-durable",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        tool_config_key=METADATA_KEY,
        thread_wakeable_loop=False,
    )

    def __init__(
        self,
        *,
        stream: bool = False,
        model_options: StepOptions | None = None,
        tool_options: StepOptions | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        name: str | None = None,
    ) -> None:
        """`stream` puts the agent's text and tool calls on the run's event stream.

        `models` names the model objects that a run may choose instead of the agent's own. `name` begins the name of
        each step, and is by default the agent's.
        """
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._streams = stream
        self._model_options = check_options(model_options or {}, "model_options")
        self._tool_options = check_options(tool_options or {}, "tool_options")

    @property
    def in_durable_context(self) -> bool:
        return in_script()

    def get_durable_operation_backend(self) -> Backend:
        return Backend(self.name, self._model_options, self._tool_options)

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if not in_script():
            return await handler()
        me = current_script()
        me.fail_on(AgentRunError)  # It follows from stored results, so no deploy would unblock the run.
        with internals.replay_safe(me.now), replay_scope(is_replaying=lambda: me.replaying):
            return await super().wrap_run(ctx, handler=handler)

    def get_default_run_id(self) -> str | None:
        return str(current_script().uuid()) if in_script() else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if in_script() else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        return current_script().now if in_script() else None

    async def get_run_start_time(self, run_id: str) -> datetime | None:
        return current_script().now() if in_script() else None

    async def durable_sleep(self, seconds: float) -> None:
        if seconds > 0:
            await sleep(timedelta(seconds=seconds))

    def external_event_waiter(self) -> ExternalEventWaiter:
        return Waiter()

    def watch_model_stream(
        self, handler: EventStreamHandler[AgentDepsT] | None
    ) -> EventStreamHandler[AgentDepsT] | None:
        return streaming.with_chunks(handler) if self._streams else handler

    @property
    def has_wrap_run_event_stream(self) -> bool:
        return super().has_wrap_run_event_stream or (self._streams and in_script())

    async def wrap_run_event_stream(
        self, ctx: RunContext[AgentDepsT], *, stream: AsyncIterable[AgentStreamEvent]
    ) -> AsyncIterator[AgentStreamEvent]:
        inner: Any = super().wrap_run_event_stream(ctx, stream=stream)
        async with aclosing(inner) as events:
            async for event in events:
                if self._streams and in_script():
                    streaming.emit_progress(ctx, event)
                yield event
