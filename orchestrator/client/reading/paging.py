"""Page sizes, and the opaque cursors that say where a page ended."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Annotated
from zlib import crc32

import msgspec

from orchestrator.model.errors import Invalid

_Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]
_Whole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_decode = msgspec.json.Decoder(tuple[int, list[_Text | _Whole | float | None]]).decode


def check_limit(limit: int, most: int) -> int:
    if not isinstance(limit, int) or not 1 <= limit <= most:
        raise Invalid(f"The limit is a whole number from 1 to {most:,}. Use the cursor for more.", "limit")
    return limit


def cursor_at(scope: str, position: Sequence[object]) -> str:
    """`scope` names the order that the position is in."""
    return urlsafe_b64encode(msgspec.json.encode([crc32(scope.encode()), position])).decode().rstrip("=")


def position_of(scope: str, cursor: str) -> list[str | int | float | None]:
    try:
        mark, position = _decode(urlsafe_b64decode(cursor + "=="))
    except (ValueError, msgspec.DecodeError):
        raise foreign_cursor() from None
    if mark != crc32(scope.encode()):
        raise foreign_cursor()
    return position


def number_of(scope: str, cursor: str) -> int:
    match position_of(scope, cursor):
        case [int(number)] if 0 <= number < 2**31:
            return number
    raise foreign_cursor()


def foreign_cursor() -> Invalid:
    return Invalid("The cursor is not from this list, run and order. Start again without one.", "cursor")
