"""The ways in which a handler can end its attempt without a result or a failure."""

import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from orchestrator.model.bounds import LONGEST_DURATION
from orchestrator.model.errors import Invalid

SHORTEST_DELAY = timedelta(milliseconds=10)


class CompleteLater(Exception):
    """Raise it in a task that has handed its work out with `current().token`. Whoever has the token ends the step."""


class RetryAfter(Exception):
    """Raise it in a handler to be tried again later, at no cost in attempts. It says that the attempt had no effect.

    `delay` is a timedelta, a number of seconds, a time, or the text of a Retry-After header.
    With `pause_key`, no task starts under the same key of this task's `Rate` until then.
    """

    def __init__(self, delay: timedelta | datetime | float | str, pause_key: bool = False) -> None:
        self.delay, self.pause_key = max(_duration(delay), SHORTEST_DELAY), bool(pause_key)
        super().__init__(self.delay, self.pause_key)

    def __str__(self) -> str:
        return f"Try again in {self.delay.total_seconds():g} s."


def _duration(delay: object) -> timedelta:
    given = _from_header(delay) if isinstance(delay, str) else delay
    if isinstance(given, datetime) and given.tzinfo:
        given = given - datetime.now(UTC)
    if isinstance(given, timedelta):
        given = given.total_seconds()
    if isinstance(given, bool) or not isinstance(given, int | float) or not -math.inf < given < math.inf:
        raise Invalid(
            "RetryAfter takes a timedelta, a number of seconds, a datetime with a time zone, or a Retry-After header, "
            f"not {delay!r:.100}.",
            "delay",
        )
    return timedelta(seconds=min(max(given, 0), LONGEST_DURATION.total_seconds()))


def _from_header(text: str) -> float | datetime | None:
    from email.utils import parsedate_to_datetime  # It is slow to import.

    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):
        moment = parsedate_to_datetime(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
