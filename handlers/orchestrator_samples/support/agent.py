"""The agent, its tools, and the script that runs it and waits for a person's approval."""

import logging
import os
from dataclasses import dataclass
from zlib import crc32

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.models import infer_model

from orchestrator import Signal, SignalTimeout, current, current_script, days, script
from orchestrator.pydantic_ai import OrchestratorDurability
from orchestrator_samples.support.model import scripted_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    item: str
    cents: int


ORDERS = {"1001": Order("teapot", 4200), "1002": Order("poster", 900)}
PARCELS = {"1001": "lost", "1002": "out for delivery"}


def decision(call_id: str) -> Signal[bool]:
    """Each call has a signal of its own, so that a second click cannot approve a later call."""
    return Signal(f"decision-{call_id}", bool)


async def ask_a_person(_: RunContext[None], requests: DeferredToolRequests) -> DeferredToolResults:
    """This runs in the script, so it may wait for days and holds no worker meanwhile."""
    me, results = current_script(), DeferredToolResults()
    for call in requests.approvals:
        id = call.tool_call_id
        me.emit({"kind": "approval", "id": id, "tool": call.tool_name, "text": call.args_as_json_str()})
        try:
            results.approvals[id] = await decision(id).wait(days(3)) or ToolDenied("A colleague said no.")
        except SignalTimeout:
            results.approvals[id] = ToolDenied("Nobody decided within three days.")
        me.emit({"kind": "decision", "id": id, "approved": results.approvals[id] is True})
    return results


agent = Agent(
    infer_model(os.environ.get("SUPPORT_MODEL") or scripted_model),
    name="support",
    deps_type=type(None),
    instructions="You help a shop's customers. Look the order and its parcel up, and refund only lost parcels.",
    capabilities=[HandleDeferredToolCalls(ask_a_person), OrchestratorDurability(stream=True)],
)


@agent.tool_plain
async def find_order(order_id: str) -> Order | None:
    """Look an order up."""
    log.info("The tool find_order runs.")
    return ORDERS.get(order_id)


@agent.tool_plain
async def track_parcel(order_id: str) -> str:
    """Ask the carrier where an order's parcel is."""
    log.info("The tool track_parcel runs.")
    return PARCELS.get(order_id, "unknown")


@agent.tool_plain(requires_approval=True)
async def refund(order_id: str) -> str:
    """Refund an order in full, and return the receipt."""
    log.info("The tool refund runs.")
    # A payment provider would be given this key, which is the same for every attempt of the call.
    return f"R-{crc32(current().idempotency_key.encode()):08x}"


@script(timeout=days(30))
async def support_chat(question: str) -> str:
    return (await agent.run(question)).output
