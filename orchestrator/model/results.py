"""Results and arguments as JSON, put together from the parts that model/values.py finds."""

from orchestrator.model import documents, values
from orchestrator.model.bounds import check_name
from orchestrator.model.errors import Invalid, TooLarge, Unfit
from orchestrator.model.spec import Template
from orchestrator.model.state import Node
from orchestrator.model.values import Inputs, Lookup, Plain, Value


def result(nodes: Lookup, node: Node) -> str:
    return compose(values.result(nodes, node))


def arguments(nodes: Lookup, node: Node) -> str:
    """Return the node's arguments with its references filled in. Raises as `fill` does."""
    return fill(node.spec.args, values.inputs(nodes, node.spec.refs))


def compose(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Plain):
        return documents.payload(value.value)
    try:
        if isinstance(value, list):
            return documents.array([compose(part) for part in value])
        return documents.record([(name, compose(part)) for name, part in value.items()])
    except RecursionError:
        raise TooLarge("A result nests joins too deeply. Use one wide join.") from None


def fill(args: str, inputs: Inputs) -> str:
    """Return the arguments with a part of each input put in.

    Raises `Unfit` if an input lacks a field that the code declared, and `Invalid` if another path leads nowhere.
    """
    if not inputs:
        return args
    picks = [(ref.at, ref.path, compose(value)) for ref, value in inputs]
    try:
        return documents.fill(args, picks)
    except documents.MissingMember:
        for (ref, _), (_, path, document) in zip(inputs, picks, strict=True):
            try:
                documents.pick(documents.parse(document), path)
            except documents.MissingMember as error:
                if ref.declared:
                    reason = f"A stored result has no field {error.field!r}, which the graph takes from it."
                    raise Unfit(f"{reason} Its type has changed since the graph was built.", error.field) from None
                raise
        raise


class JsonPayloads:
    """Answers the coordinator's questions about payloads that are JSON text. See coordinator/payloads.py."""

    compose = staticmethod(compose)
    fill = staticmethod(fill)

    def matches(self, value: Value, expected: str) -> bool:
        return documents.same(compose(value), expected)

    def render(self, template: Template, args: str, inputs: Inputs) -> str:
        return documents.render(template, fill(args, inputs))

    def items(self, args: str, inputs: Inputs) -> list[str]:
        given = documents.members(fill(args, inputs))["items"]
        items = documents.items(given)
        if items is None:
            raise Invalid(f"each() needs a list, but got {documents.plain(given)[:80]}.")
        return items

    def message(self, args: str, inputs: Inputs) -> tuple[str | None, str]:
        given = documents.members(fill(args, inputs))
        to = check_name(documents.parse(given["to"]), "workflow id") if "to" in given else None
        return to, given["payload"].decode()

    def is_among(self, args: str, name: str, others: str) -> bool:
        return documents.members(args).get(name) in documents.members(others).values()
