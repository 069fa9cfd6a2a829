"""Marks: what a stored payload says about itself beyond plain JSON.

A mark is a string that starts with "$o:". Taking the marks out gives the plain JSON that people and other programs see.

    "$o:base64:YWJj"                      bytes, with the encoding of their text: base64, utf8 or hex
    {"a": 1, "b": 2, "$o:unset": ["b"]}   a model whose field b has its default because it was not set
    [1, 2, "$o:tuple"]                    a sequence that was a tuple
    [2, 1, "$o:set"]                      a set, so that the order does not count
    "$o:zone=Asia/Tokyo:2027-01-02T..."   a datetime, with the name of its zone
    "$o:text:$o:abc"                      a user's own text that starts like a mark

A payload without marks is just as valid. Its bytes are read in the encoding of the place where they stand.
"""

import re
from base64 import b64encode, urlsafe_b64decode
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec

PREFIX = "$o:"
START = f'"{PREFIX}'  # JSON text that lacks this has no marks
UNSET = f"{PREFIX}unset"
TUPLE = f"{PREFIX}tuple"
SET = f"{PREFIX}set"
ZONE = f"{PREFIX}zone="
DATA_URL = "data:;base64,"
"""Begins the plain form of binary data in a place whose encoding is UTF-8. It is read as bytes in any such place."""

_DECODERS: dict[str, Callable[[str], bytes]] = {"base64": urlsafe_b64decode, "utf8": str.encode, "hex": bytes.fromhex}

# In JSON text, a quote that is followed by "$" and has no backslash before it always opens a string.
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_OPENING = r'"(?<!\\")\$o:'
_STRINGS = re.compile(_STRING)
_LOOKALIKE = re.compile(_OPENING)
_LABELS = r"base64|utf8|hex|text|zone=[\w/+-]+"
_STATE = re.compile(rf',"\$o:unset":\[(?:{_STRING},?)*+\]|,"\$o:(?:tuple|set)"|"(?<=\[")\$o:(?:tuple|set)"(?=\])')
_LABEL = re.compile(rf"{_OPENING}(?:{_LABELS}):")
_BYTES = re.compile(rf"{_OPENING}(?:base64|utf8|hex):")
_LABELLED = re.compile(rf"\$o:({_LABELS}):")


def escape(document: str) -> str:
    """Plain JSON in its stored form, where nothing that a user wrote can be taken for a mark."""
    return _LOOKALIKE.sub(f"{START}text:{PREFIX}", document) if START in document else document


def plain(document: str) -> str:
    """A stored document as plain JSON."""
    return _LABEL.sub('"', without_state(document)) if START in document else document


def without_state(document: str) -> str:
    """The document without the marks of unset fields, tuples and sets."""
    return _STATE.sub("", document) if START in document else document


def items_of(array: list[Any]) -> list[Any]:
    """A parsed array without the mark of a tuple or a set."""
    return array[:-1] if array and array[-1] in (TUPLE, SET) else array


def plain_text(text: str) -> str:
    """One stored string without its mark."""
    label = _LABELLED.match(text)
    return text[label.end() :] if label else text


def data_url(value: bytes) -> str:
    return DATA_URL + b64encode(value).decode()


def as_bytes(text: str) -> bytes | None:
    """The bytes that a stored string stands for, if it says so itself."""
    if text.startswith(DATA_URL):
        try:
            return urlsafe_b64decode(text[len(DATA_URL) :])
        except ValueError:
            return None
    label = _LABELLED.match(text)
    return _DECODERS[label[1]](text[label.end() :]) if label and label[1] in _DECODERS else None


def plain_with_bytes(document: str) -> tuple[str, dict[str, bytes]]:
    """The document as plain JSON, and the bytes that some of its strings stand for."""
    if not _BYTES.search(document):
        return plain(document), {}
    meanings: dict[str, set[bytes | None]] = defaultdict(set)
    strings: dict[str, tuple[str, bytes | None]] = {}
    for token in set(_STRINGS.findall(document)):
        stored = msgspec.json.decode(token)
        text, value = strings[token] = plain_text(stored), as_bytes(stored)
        meanings[text].add(value)
    # Where one text has two meanings, a data URL takes the place of the bytes.
    clear, unclear = {}, {}
    for token, (text, value) in strings.items():
        if value is not None and len(meanings[text]) == 1:
            clear[text] = value
        elif value is not None:
            unclear[token] = f'"{data_url(value)}"'
    if unclear:
        document = _STRINGS.sub(lambda found: unclear.get(found[0], found[0]), document)
    return plain(document), clear
