"""Puts what an agent does on its run's event stream.

Pieces of text are chunks, which are not stored. Whole texts, tool calls and their results are progress events. The
script emits those, so each is stored once however often its step is attempted.
"""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.messages import (
    AgentStreamEvent,
    FunctionToolCallEvent,
    FunctionToolResultEvent,
    PartDeltaEvent,
    PartEndEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolReturnPart,
)

from orchestrator.authoring.scripts.context import current_script
from orchestrator.runtime.worker.context import current

MOST_CHARACTERS = 8000
"""An event is for showing. The steps' results hold the whole of each text and tool result."""


def with_chunks(handler: EventStreamHandler[Any] | None) -> EventStreamHandler[Any]:
    async def handle(context: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        passed_on = _emitting_chunks(context, events)
        if handler:
            await handler(context, passed_on)
        async for _ in passed_on:
            pass

    return handle


async def _emitting_chunks(
    context: RunContext[Any], events: AsyncIterable[AgentStreamEvent]
) -> AsyncIterator[AgentStreamEvent]:
    async for event in events:
        match event:
            case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                for start in range(0, len(text), MOST_CHARACTERS):
                    piece = text[start : start + MOST_CHARACTERS]
                    current().emit({"kind": "text", "part": _part(context, event.index), "text": piece}, store=False)
        yield event


def emit_progress(context: RunContext[Any], event: AgentStreamEvent) -> None:
    match event:
        case PartEndEvent(part=TextPart(content=text)):
            data = {"kind": "text", "part": _part(context, event.index), "text": text}
        case FunctionToolCallEvent(part=call):
            data = {
                "kind": "tool_call",
                "id": call.tool_call_id,
                "tool": call.tool_name,
                "text": call.args_as_json_str(),
            }
        case FunctionToolResultEvent(part=result):
            text = result.model_response_str() if isinstance(result, ToolReturnPart) else result.model_response()
            data = {"kind": "tool_result", "id": result.tool_call_id, "tool": result.tool_name or "", "text": text}
        case _:
            return
    is_cut = len(data["text"]) > MOST_CHARACTERS
    current_script().emit({**data, "text": data["text"][:MOST_CHARACTERS], "cut": True} if is_cut else data)


def _part(context: RunContext[Any], index: int) -> str:
    return f"{context.run_id}/{context.run_step}/{index}"
