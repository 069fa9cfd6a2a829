"""Reads cron lines as Vixie cron and Celery write them, and hands them to cronsim, which knows fewer forms."""

import re
from collections.abc import Collection
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple, Protocol

from cronsim import CronSim

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MONTHS = "january february march april may june july august september october november december"
_DAYS = "sunday monday tuesday wednesday thursday friday saturday"
_RANGE = re.compile(r"([0-9]+)-([0-9]+)(?:/0*([1-9][0-9]*))?")


class _Field(NamedTuple):
    values: range
    names: str = ""


_SECOND = _MINUTE = _Field(range(60))
_HOUR, _DAY = _Field(range(24)), _Field(range(1, 32))
_MONTH, _WEEKDAY = _Field(range(1, 13), _MONTHS), _Field(range(7), _DAYS)
_FIELDS = (_SECOND, _MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY)


class Crontab(Protocol):
    """The part of `celery.schedules.crontab` that says when it is due."""

    minute: set[int]
    hour: set[int]
    day_of_month: set[int]
    month_of_year: set[int]
    day_of_week: set[int]

    @property
    def tz(self) -> tzinfo: ...


def line_of(crontab: Crontab) -> str:
    """Celery wants both the day of the month and the day of the week to match, which a line says with a plus."""
    day, weekday = _listed(crontab.day_of_month, _DAY), _listed(crontab.day_of_week, _WEEKDAY)
    both = "" if "*" in (day, weekday) else "+"
    minute, hour = _listed(crontab.minute, _MINUTE), _listed(crontab.hour, _HOUR)
    return f"{minute} {hour} {day} {_listed(crontab.month_of_year, _MONTH)} {both}{weekday}"


def _listed(values: Collection[int], field: _Field) -> str:
    return "*" if len(values) == len(field.values) else ",".join(map(str, sorted(values)))


def times_after(line: str, time: datetime) -> CronSim:
    plain, both_days = _plain(line)
    times = CronSim(plain, time)
    times.day_and |= both_days
    return times


@lru_cache(maxsize=1024)
def _plain(line: str) -> tuple[str, bool]:
    """Return the line with no names and no ranges that wrap, and whether both of its day fields must match."""
    parts = _ALIASES.get(line.lower(), line).lower().replace(", ", ",").split()
    if len(parts) not in (5, 6):
        return line, False
    both_days, parts[-1] = parts[-1].startswith("+"), parts[-1].removeprefix("+")
    fields = zip(parts, _FIELDS[-len(parts) :], strict=True)
    return " ".join(",".join(_term(term, field) for term in part.split(",")) for part, field in fields), both_days


def _term(term: str, field: _Field) -> str:
    """A term that is wrong is left as it is, for cronsim to refuse."""
    term = re.sub("[a-z]{3,}", lambda word: _number(word[0], field), term)
    if not (found := _RANGE.fullmatch(term)):
        return term
    first, last, step = int(found[1]), int(found[2]), int(found[3] or 1)
    values = field.values
    highest = 7 if field is _WEEKDAY else values[-1]  # Sunday is both 0 and 7.
    if not values.start <= last < first <= highest:
        return term
    return ",".join(map(str, [*range(first, values.stop), *range(values.start, last + 1)][::step]))


def _number(word: str, field: _Field) -> str:
    numbered = enumerate(field.names.split(), field.values.start)
    return next((str(number) for number, name in numbered if name.startswith(word)), word)
