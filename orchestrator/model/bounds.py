"""The stated limits, and the checks that enforce them."""

import re
from datetime import timedelta
from itertools import accumulate

from orchestrator.model.errors import Invalid, TooLarge

MAX_PAYLOAD_BYTES = 4 * 1024 * 1024
MAX_PAYLOAD_DEPTH = 100
MAX_CHUNK_CHARACTERS = 16_000
MAX_NODES = 200_000
MAX_NAME = 255
MAX_SIGNAL_NAMES = 256
MAX_TAGS = 64
MAX_PRIORITY = 100

SECOND = 1_000_000
GENERATED_KEY = "generated-"  # The idempotency key of a signal begins with this if its sender gave none.
LONGEST_DURATION = timedelta(days=365 * 7000)  # A due time must stay within what a datetime can show.

_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_BRACKET = re.compile(r"[\[\]{}]")


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise Invalid(f"The {what} must be text, not {type(name).__name__}.", what)
    if len(name) > MAX_NAME:
        raise TooLarge(f"The {what} has {len(name):,} characters. The limit is {MAX_NAME}.", what)
    if not name or not name.isprintable() or "/" in name:
        raise Invalid(f"The {what} {name!r} must be 1 to {MAX_NAME} printable characters, with no '/'.", what)
    if name != name.strip() or name in (".", ".."):
        raise Invalid(f"The {what} {name!r} must not start or end with a space, or be only dots.", what)
    return name


def check_payload(document: bytes, what: str) -> str:
    """Return the JSON document as text, if it is within the limits of one payload."""
    if len(document) > MAX_PAYLOAD_BYTES:
        raise TooLarge(
            f"The {what} is {len(document):,} bytes as JSON. The limit is 4 MiB: "
            "store the data elsewhere and pass a reference to it.",
            what,
        )
    text = document.decode()
    if len(text) > MAX_PAYLOAD_DEPTH and text.count("[") + text.count("{") > MAX_PAYLOAD_DEPTH:
        brackets = _BRACKET.findall(_STRING.sub("", text))
        if max(accumulate(1 if b in "[{" else -1 for b in brackets), default=0) > MAX_PAYLOAD_DEPTH:
            raise TooLarge(f"The {what} is nested deeper than the limit of {MAX_PAYLOAD_DEPTH} levels.", what)
    return text


def check_size(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise TooLarge(
            f"A run may have {MAX_NODES:,} nodes. Split the work over child workflows or, "
            "in a script, use continue_as_new."
        )


def micros(duration: object, what: str) -> int:
    if not isinstance(duration, timedelta):
        raise Invalid(f"The {what} must be a timedelta, such as seconds(5), not {duration!r}.", what)
    if not timedelta(0) <= duration <= LONGEST_DURATION:
        raise Invalid(f"The {what} must be between zero and 7,000 years, not {duration}.", what)
    return duration // timedelta.resolution
