"""A task token names a step whose work has been handed out, so that another program can say how it ended."""

import re
from typing import NamedTuple

from orchestrator.model.errors import Invalid

_FORM = re.compile(r"([0-9a-f-]{36})_(\d{1,7})_(\d{1,9})", re.ASCII)


class TaskToken(NamedTuple):
    run_id: str
    seq: int
    failures: int
    """Each failure or timeout begins a new token. An attempt that repeats one whose worker was lost has the same."""

    def __str__(self) -> str:
        return f"{self.run_id}_{self.seq}_{self.failures}"

    @classmethod
    def parse(cls, text: object) -> "TaskToken":
        if not (isinstance(text, str) and (found := _FORM.fullmatch(text.strip().lower()))):
            raise Invalid(f"{text!r:.100} is no task token. A task gets its token from current().token.", "token")
        return cls(found[1], int(found[2]), int(found[3]))
