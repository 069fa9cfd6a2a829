"""How a caller picks runs."""

from collections.abc import Iterable
from typing import Literal, TypedDict

Values = str | Iterable[str] | None
"""One value or several. Each may be a comma-separated list."""

Verb = Literal["cancel", "terminate", "retry", "reset", "undo", "dismiss"]


class Filters(TypedDict, total=False):
    """A run must pass them all, and the query too."""

    status: Values
    workflow_type: Values
    workflow_id: Values
    blocked: bool
    """Only the runs that need an operator or a deploy."""
    in_doubt: bool
    """Only the closed runs that have a step in doubt, which an operator has yet to undo or dismiss."""
