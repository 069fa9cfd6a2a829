"""Results and arguments. Joins and maps store no output: theirs is put together from their sources'."""

from collections.abc import Callable, Sequence

from orchestrator.model import documents
from orchestrator.model.errors import TooLarge, Unfit
from orchestrator.model.failure import Failure
from orchestrator.model.spec import Edge, Join, Kind, On, Ref
from orchestrator.model.state import Node, Run, State

Lookup = Callable[[Sequence[int]], list[Node]]
"""Gives a run's nodes by number, in the order asked."""


def result(nodes: Lookup, node: Node) -> str:
    try:
        return _result(nodes, node)
    except RecursionError:
        raise TooLarge(f"The result of {node.spec.name!r} nests joins too deeply. Use one wide join.") from None


def _result(nodes: Lookup, node: Node) -> str:
    while node.output is None and node.state is State.SUCCEEDED:
        spec, info = node.spec, node.info
        if spec.kind is Kind.MAP and info.first is not None:
            items = nodes(range(info.first, info.first + info.count))
            return documents.array((_collected if spec.collect else _result)(nodes, item) for item in items)
        if spec.kind is Kind.JOIN and spec.join is not Join.ANY:
            return documents.array(
                _failure_for(node, source) or _result(nodes, source) for source in nodes(spec.sources)
            )
        if spec.kind not in (Kind.JOIN, Kind.MARK) or info.taken is None:
            break
        [source] = nodes([info.taken])
        if failure := _failure_for(node, source):
            return failure
        node = source
    return node.output or "null"


def _failure_for(join: Node, source: Node) -> str | None:
    """A `failed` branch carries the failure."""
    if source.state is State.FAILED and Edge(join.seq, On.FAILED) in source.spec.edges:
        return failure_document(source)
    return None


def _collected(nodes: Lookup, item: Node) -> str:
    return documents.record([("value", _result(nodes, item)), ("failure", failure_document(item))])


def failure_document(node: Node) -> str:
    failure = node.info.failure
    return documents.payload(failure and Failure(failure.type, failure.message, node=node.spec.name))


def arguments(nodes: Lookup, node: Node) -> str:
    """The node's arguments with its references filled in. Raises as `filled` does."""
    refs = node.spec.refs
    if not refs:
        return node.spec.args
    values = [
        (ref, failure_document(source) if ref.failure else result(nodes, source))
        for ref, source in zip(refs, nodes([ref.node for ref in refs]), strict=True)
    ]
    return filled(node.spec.args, values)


def filled(args: str, values: Sequence[tuple[Ref, str]]) -> str:
    """The arguments with a part of each document put in.

    Raises `Unfit` if a document lacks a field that the code declared, and `Invalid` if another path leads nowhere.
    """
    try:
        return documents.fill(args, ((ref.at, ref.path, document) for ref, document in values))
    except documents.MissingMember:
        for ref, document in values:
            try:
                documents.pick(documents.parse(document), ref.path)
            except documents.MissingMember as error:
                if ref.declared:
                    reason = f"A stored result has no field {error.field!r}, which the graph takes from it."
                    raise Unfit(f"{reason} Its type has changed since the graph was built.", error.field) from None
                raise
        raise


def idempotency_key(run: Run, node: Node) -> str:
    return node.info.key or f"{run.id}-{node.seq}"
