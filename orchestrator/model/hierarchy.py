"""What retention and erasure know about runs."""

from enum import StrEnum
from typing import NamedTuple


class Removal(StrEnum):
    ARCHIVE = "archive"
    DELETE = "delete"


class Member(NamedTuple):
    """A run, with what ties it to others."""

    id: str
    workflow_id: str
    generation: int
    workflow: str
    status: str
    parent_run_id: str | None
    closed_at: int | None
    events: int
    first_run_id: str  # The runs that continue or reset one another share this id, and are a chain.
    unresolved: bool = False  # It has a step in open doubt, or an attempt that may yet take effect.

    @property
    def continued(self) -> bool:
        return self.status == "CONTINUED_AS_NEW"


class Load(NamedTuple):
    """The runs that one transaction takes."""

    members: list[Member]
    split: frozenset[str] = frozenset()  # These members have children that a later transaction takes.
