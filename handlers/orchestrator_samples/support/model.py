"""A stand-in for a language model, so that the sample needs no key and no network."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncIterator
from datetime import timedelta

from pydantic_ai.messages import ModelMessage, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from orchestrator_samples import scaled

log = logging.getLogger(__name__)

WORD_TIME = scaled(timedelta(milliseconds=120))


def _next_turn(results: dict[str, ToolReturnPart]) -> tuple[str, list[str]]:
    """Return what to say, and which tools to call."""
    if not results:
        return "I am sorry to hear that. Let me look at the order and at its parcel.", ["find_order", "track_parcel"]
    if results["find_order"].content is None:
        return "I cannot find that order. Please check its number.", []
    if "refund" not in results:
        if results["track_parcel"].content != "lost":
            return f"Your parcel is {results['track_parcel'].content}, so there is nothing to refund.", []
        return "The carrier has lost your parcel. I will ask a colleague to approve a full refund.", ["refund"]
    if results["refund"].outcome == "success":
        return (
            f"Your refund is on its way, with the receipt {results['refund'].content}. It takes three days.",
            [],
        )
    return f"I could not refund this order. {results['refund'].content}", []


async def _respond(messages: list[ModelMessage], _: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    parts = [part for message in messages for part in message.parts]
    question = next(str(part.content) for part in parts if isinstance(part, UserPromptPart))
    results = {part.tool_name: part for part in parts if isinstance(part, ToolReturnPart)}
    number = re.search(r"\d+", question)
    text, tools = _next_turn(results) if number else ("Please ask again, with your order's number.", [])
    log.info("The model begins turn %d.", len(messages) // 2 + 1)
    for word in re.findall(r"\S+\s*", text):
        await asyncio.sleep(WORD_TIME.total_seconds())
        yield word
    for index, tool in enumerate(tools):
        yield {index: DeltaToolCall(tool, json.dumps({"order_id": number and number[0]}), tool_call_id=tool)}


scripted_model = FunctionModel(stream_function=_respond, model_name="scripted")
