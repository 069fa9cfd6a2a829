"""Between the engine's microseconds and Python's times."""

from datetime import UTC, datetime, timedelta
from typing import overload

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = datetime.max.replace(tzinfo=UTC) - _EPOCH


@overload
def to_time(micros: int) -> datetime: ...
@overload
def to_time(micros: int | None) -> datetime | None: ...
def to_time(micros: int | None) -> datetime | None:
    return None if micros is None else _EPOCH + min(timedelta(microseconds=micros), _LATEST)


@overload
def to_duration(micros: int) -> timedelta: ...
@overload
def to_duration(micros: int | None) -> timedelta | None: ...
def to_duration(micros: int | None) -> timedelta | None:
    return None if micros is None else timedelta(microseconds=micros)


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta.resolution
