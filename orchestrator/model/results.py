"""Results and arguments as JSON, put together from the parts that model/values.py finds."""

from collections.abc import Iterable

from orchestrator.model import documents, envelopes, values
from orchestrator.model.bounds import check_name
from orchestrator.model.errors import Invalid, TooLarge
from orchestrator.model.questions import Answer, Opaque, Question, Topic
from orchestrator.model.spec import Template
from orchestrator.model.state import Node
from orchestrator.model.values import Inputs, Lookup, Plain, Value


def result(nodes: Lookup, node: Node) -> str:
    return compose(values.result(nodes, node))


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
    return documents.fill_refs(args, [(ref, compose(value)) for ref, value in inputs])


def fill_or_defer(args: str, inputs: Inputs) -> str:
    """Like `fill`. If a path leads into an envelope, the filling is left to whoever opens the arguments."""
    if not inputs:
        return args
    try:
        if not envelopes.is_envelope(args):
            return fill(args, inputs)
    except (Invalid, TypeError):
        if not envelopes.found_in(compose([args, *(value for _, value in inputs)])):
            raise
    return envelopes.fill_later(args, [(ref, compose(value)) for ref, value in inputs])


class JsonPayloads:
    """Answers the coordinator's questions about payloads that are JSON text. See coordinator/payloads.py."""

    compose = staticmethod(compose)
    fill = staticmethod(fill_or_defer)

    def __init__(self, answers: Iterable[Answer] = ()) -> None:
        self._answers = {answer.question: answer for answer in answers}

    def knowing(self, answers: Iterable[Answer]) -> "JsonPayloads":
        return JsonPayloads([*self._answers.values(), *answers])

    def matches(self, value: Value, expected: str) -> bool:
        return self._answer(Question(Topic.MATCH, compose(value), expected=expected)).matches

    def render(self, template: Template, args: str, inputs: Inputs) -> str:
        return self._answer(Question(Topic.TEXT, self.fill(args, inputs), template)).text or ""

    def items(self, args: str, inputs: Inputs) -> list[str]:
        return self._answer(Question(Topic.ITEMS, self.fill(args, inputs))).payloads

    def message(self, args: str, inputs: Inputs) -> tuple[str | None, str]:
        found = self._answer(Question(Topic.MESSAGE, self.fill(args, inputs)))
        return found.text, found.payloads[0]

    def reply(self, document: str) -> tuple[str | None, str | None]:
        if envelopes.is_envelope(document):
            raise Opaque(None)
        parts = documents.members(document)
        return (None, documents.parse(parts["refusal"])) if "refusal" in parts else (parts["value"].decode(), None)

    def is_among(self, args: str, name: str, others: str) -> bool:
        if envelopes.is_envelope(args) or envelopes.is_envelope(others):
            return False
        return documents.members(args).get(name) in documents.members(others).values()

    def _answer(self, question: Question) -> Answer:
        if not _needs_opening(question):
            return answer(question, question.document, question.expected)
        known = self._answers.get(question)
        if known is None:
            raise Opaque(question)
        if known.error:
            raise known.error.with_traceback(None)
        return known


def _needs_opening(question: Question) -> bool:
    document = question.document
    if not envelopes.found_in(document):
        return envelopes.found_in(question.expected)
    if envelopes.is_envelope(document) or question.topic in (Topic.MATCH, Topic.MESSAGE):
        return True
    if question.topic is Topic.ITEMS:
        return envelopes.is_envelope(documents.members(document)["items"].decode())
    values = documents.parse_marked(document)
    try:
        parts = [documents.pick(values, part) for part in question.template if not isinstance(part, str)]
    except Invalid:
        return True
    return envelopes.found_in(documents.dump(parts))


def answer(question: Question, document: str, expected: str) -> Answer:
    """`document` and `expected` are those of the question, opened as far as it needs."""
    if question.topic is Topic.MATCH:
        return Answer(question, matches=documents.same(document, expected))
    if question.topic is Topic.TEXT:
        return Answer(question, text=documents.render(question.template, document))
    given = documents.members(document)
    if question.topic is Topic.MESSAGE:
        to = check_name(documents.parse(given["to"]), "workflow id") if "to" in given else None
        return Answer(question, text=to, payloads=[given["payload"].decode()])
    items = documents.items(given["items"])
    if items is None:
        raise Invalid(f"each() needs a list, but got {documents.plain(given['items'])[:80]}.")
    return Answer(question, payloads=items)
