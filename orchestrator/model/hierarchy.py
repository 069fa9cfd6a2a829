"""What retention knows about a run."""

from typing import NamedTuple


class Member(NamedTuple):
    """A run, with what ties it to others."""

    id: str
    workflow_id: str
    generation: int
    parent_run_id: str | None
    closed_at: int | None
    events: int
    first_run_id: str  # The runs that continue or reset one another share this id.
    unresolved: bool = False  # It has a step in open doubt, or an attempt that may yet take effect.
