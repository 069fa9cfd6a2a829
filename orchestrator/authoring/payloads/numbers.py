"""Keeps the digits of a JSON number such as 19.90, which a float would lose before a `Decimal` could read them.

A client that is given JSON may not know the types, so it stores such a number as a mark, with its text. A reader that
has the types takes that text for a decimal, and an ordinary number anywhere else.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from orchestrator.model import marks


class WrittenNumber(float):
    """A float that prints as it was written. Pydantic makes a `Decimal` from what a float prints."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __repr__(self) -> str:
        return self.text


def parse_float(text: str) -> float:
    """The `parse_float` for `json.loads`, wherever a user gives JSON."""
    number = float(text)
    return number if repr(number) == text or not math.isfinite(number) else WrittenNumber(text)


def with_marks(value: object, stored: Any) -> Any:
    """Given a plain value and its parsed payload, put a mark in the payload for each `WrittenNumber`."""
    if isinstance(value, WrittenNumber):
        return marks.NUMBER + value.text
    if isinstance(value, list) and isinstance(stored, list):
        return list(map(with_marks, value, stored))
    if isinstance(value, Mapping) and isinstance(stored, dict):
        return dict(zip(stored, map(with_marks, value.values(), stored.values()), strict=True))
    return stored


def has_written(value: object) -> bool:
    if isinstance(value, list | Mapping):
        parts: Iterable[object] = value.values() if isinstance(value, Mapping) else value
        return any(map(has_written, parts))
    return isinstance(value, WrittenNumber)


def with_decimals_as_text(document: str, find_decimals: Callable[[str, dict[float, str]], Iterable[float]]) -> str:
    """Return the document with text in place of each marked number that stands where a decimal is read.

    Pydantic tells a validator nothing of where a number stood. So each marked number is replaced by a float that no
    other number in the document has. `find_decimals` reads that, and returns the floats that reached a decimal.
    """
    taken = {float(text) for text in marks.unmarked_numbers(document)}
    stand_ins: dict[float, str] = {}
    latest: dict[float, float] = {}

    def stand_in(text: str) -> str:
        nearest = float(text)
        number = latest.get(nearest, nearest)
        while number in taken:
            number = math.nextafter(number, -math.inf if nearest > 0 else math.inf)
        taken.add(number)
        latest[nearest], stand_ins[number] = number, text
        return repr(number)

    decimals = set(find_decimals(marks.replace_numbers(document, stand_in), stand_ins))
    in_order = iter(stand_ins)
    return marks.replace_numbers(document, lambda text: f'"{text}"' if next(in_order) in decimals else text)
