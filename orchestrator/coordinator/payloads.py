"""The coordinator passes payloads on without looking inside. What it must know of one, it asks here."""

from collections.abc import Iterable
from typing import Protocol

from orchestrator.model.questions import Answer
from orchestrator.model.spec import Template
from orchestrator.model.values import Inputs, Value


class Payloads(Protocol):
    """`args` and `inputs` together are a node's arguments. A method raises `Invalid` or `Unfit` if they do not fit.

    `matches`, `render`, `items` and `message` raise `Opaque` if the answer is inside an envelope.
    coordinator/asking.py then has a worker find it.
    """

    def knowing(self, answers: Iterable[Answer]) -> "Payloads":
        """Return one that also has these answers."""

    def compose(self, value: Value) -> str:
        """Return one payload that holds these parts."""

    def fill(self, args: str, inputs: Inputs) -> str:
        """Return the arguments as one payload, for a node that is stored apart from its inputs."""

    def matches(self, value: Value, expected: str) -> bool:
        """Return whether a result takes the edge that has this `when`."""

    def render(self, template: Template, args: str, inputs: Inputs) -> str:
        """Return the text of a child's id or of a limit's key."""

    def items(self, args: str, inputs: Inputs) -> list[str]:
        """Return the payload of each item of a map."""

    def message(self, args: str, inputs: Inputs) -> tuple[str | None, str]:
        """Return the workflow id that a send is addressed to, if it names one, and the payload to deliver."""

    def reply(self, document: str) -> tuple[str | None, str | None]:
        """Return the payload of an update's reply, or else the text of its refusal."""

    def is_among(self, args: str, name: str, others: str) -> bool:
        """Return whether the argument of this name has the value of one of the other arguments."""
