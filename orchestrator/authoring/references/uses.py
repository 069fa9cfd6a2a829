"""Where a step uses later results, and as what type."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

from orchestrator.authoring.payloads import fitting
from orchestrator.authoring.references.pending import Pending, Port, has_pending
from orchestrator.model.spec import ROOT, Path

EVERY_ITEM = "*"
"""In a path, this stands for every item of a list."""


class Use(NamedTuple):
    port: Port
    path: Path
    """The place inside that node's result."""
    given: Any
    """The annotation of the value at that place."""
    wanted: Any
    reader: str
    of_undo: bool = False

    def misfit(self) -> str | None:
        """Return the reason why the reader could never take the value, or None if it might."""
        if not fitting.cannot_fit(self.given, self.wanted):
            return None
        return (
            f"The {self.reader} takes {fitting.show(self.wanted)}, but would be given {fitting.show(self.given)}. "
            "Pass it a value of that type, or correct one of the two annotations."
        )


def passes_as_it_is(value: object, wanted: Any) -> bool:
    """Return whether this is a placed step's whole result, of the very class that is wanted, which needs no check."""
    if not isinstance(value, Pending) or value._path_:
        return False
    return value._whole_ is wanted and isinstance(wanted, type) and value._port_.node > ROOT


def uses_in(value: object, wanted: Any, reader: str) -> Iterator[Use]:
    if isinstance(value, Pending):
        # A field's own annotation would not tell whether its model stores it as something else.
        given = reduce(fitting.part, value._path_, value._whole_)
        yield Use(value._port_, value._path_, given, wanted, reader)
    elif isinstance(value, list | tuple | dict) and has_pending(value):
        parts = ((str(key), item) for key, item in value.items()) if isinstance(value, dict) else enumerate(value)
        for key, item in parts:
            yield from uses_in(item, fitting.part(wanted, key), reader)
