"""What the coordinator must know of a payload that it cannot open, and what a worker tells it."""

from enum import Enum, auto

from msgspec import Struct

from orchestrator.model.errors import Invalid
from orchestrator.model.spec import Template


class Topic(Enum):
    MATCH = auto()  # Does the document equal the expected one?
    TEXT = auto()  # What does the template give for these arguments?
    ITEMS = auto()  # What are the items of the map that has these arguments?
    MESSAGE = auto()  # What does the send that has these arguments deliver, and to whom?


class Question(Struct, frozen=True):
    topic: Topic
    document: str
    template: Template = ()
    expected: str = ""


class Answer(Struct, frozen=True):
    question: Question
    matches: bool = False
    text: str | None = None  # This is the template's text, or the workflow id that a send names.
    payloads: list[str] = []  # These are a map's items, or the one payload of a send.
    error: Invalid | None = None


class Opaque(Exception):
    """The answer is inside an envelope. There is no question if all that it takes is a process that has the key."""

    def __init__(self, question: Question | None = None) -> None:
        self.question = question
