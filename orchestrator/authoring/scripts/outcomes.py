"""What a script's yield gives or raises, once its nodes have settled."""

from dataclasses import dataclass
from typing import Any

from orchestrator.authoring import fixing
from orchestrator.authoring.payloads.fitting import refuses_none, show
from orchestrator.authoring.scripts.context import current_script
from orchestrator.authoring.scripts.yields import Group, Winner
from orchestrator.authoring.steps import Collected, Each, Problem, Step
from orchestrator.model.errors import Invalid, SignalTimeout, StepFailed, StepSkipped
from orchestrator.model.failure import Failure
from orchestrator.model.spec import Join, Kind, MapSpec
from orchestrator.model.state import Node, State


@dataclass(slots=True)
class Placed:
    step: Step[Any]
    seq: int
    members: list["Placed"]


def outcome(placed: Placed, nodes: dict[int, Node], fixes: dict[int, str]) -> Any:
    """Return or raise the step's outcome. A result that gained defaults when read is put in `fixes`, to be stored."""
    step, node = placed.step, nodes[placed.seq]
    if isinstance(step, Group):
        if step.spec.join is Join.ANY:
            index = [member.seq for member in placed.members].index(node.info.taken or 0)
            return Winner(index, outcome(placed.members[index], nodes, fixes))
        results = [outcome(member, nodes, fixes) for member in placed.members]
        return tuple(results) if step.codec.annotation is tuple else results
    if step.spec.kind is Kind.CONDITION:
        return node.output is not None and node.spec.edges != []  # Only a group's member is told so by its node.
    name = node.spec.name
    if node.state is State.FAILED and node.info.failure:
        timed_out = node.info.failure.type == "SignalTimeout" and _is_map_of_waits(step)
        raise (SignalTimeout if timed_out else StepFailed)(node.info.failure)
    if node.state is not State.SUCCEEDED:
        raise StepSkipped(Failure("Skipped", "The step was skipped.", node=name))
    if node.info.timed_out:
        raise SignalTimeout(Failure("SignalTimeout", f"No {node.spec.action!r} signal came in time.", node=name))
    if isinstance(step, Each) and node.output is None:
        return [_item(step, item, nodes[node.seq + 1 + i], fixes) for i, item in enumerate(step.items)]
    return _result(step, node, fixes)


def _is_map_of_waits(step: Step[Any]) -> bool:
    return isinstance(step, Each) and any(item.spec.kind is Kind.GATE for item in step.items)


def _result(step: Step[Any], node: Node, fixes: dict[int, str]) -> Any:
    try:
        value, fixed = fixing.load(step.codec, node.output or "null", f"result of {node.spec.name}")
    except Invalid as error:
        if step.spec.kind is not Kind.GATE:
            raise
        # No deploy can correct a sender's mistake, so the step fails and the run is not blocked.
        raise StepFailed(Failure("Invalid", str(error), node=node.spec.name)) from None
    if fixed:
        fixes[node.seq] = fixed
    return value


def _item(mapped: Step[Any], step: Step[Any], node: Node, fixes: dict[int, str]) -> Any:
    assert isinstance(mapped.spec, MapSpec)
    if node.output is None and not mapped.spec.collect and refuses_none(step.codec.annotation):
        _raise_for_item(step, node)
    value = None if node.output is None else _result(step, node, fixes)
    if not mapped.spec.collect:
        return value
    failure = node.info.failure
    return Collected(value, Problem(failure.type, failure.message, failure.node) if failure else None)


def _raise_for_item(step: Step[Any], node: Node) -> None:
    """Raise for an item with no result. The flag spares a run whose history went on with None in its place."""
    if current_script().version("items-need-results"):
        name, kind = node.spec.name, show(step.codec.annotation)
        remedy = f'is no {kind}. Annotate its result as {kind} | None, or use errors="collect".'
        if node.info.timed_out:
            raise SignalTimeout(Failure("SignalTimeout", f"No {node.spec.action!r} signal came in time.", node=name))
        raise StepSkipped(Failure("Skipped", f"The item was skipped, and None {remedy}", node=name))
