"""Envelopes: marks that stand for a payload, or for a value inside one, whose JSON is not at hand.

    "$o:large:BODY"            a reference to a large value, which is stored apart
    "$o:sealed:BODY"           an encrypted value that this process has no key for
    {"$o:fill": [ARGS, REFS]}  arguments that cannot be filled in until the envelopes in them have been opened

An envelope is valid JSON, so it can be put into a larger payload without being opened. Users cannot forge one, because
their own text is escaped where it looks like a mark.
"""

import re
from collections.abc import Callable
from contextlib import suppress

import msgspec

from orchestrator.model import documents, marks
from orchestrator.model.errors import Invalid, Sealed
from orchestrator.model.spec import Ref

LARGE = f'"{marks.PREFIX}large:'
SEALED = f'"{marks.PREFIX}sealed:'
SEALED_BYTES = b"\0sealed:"
"""It begins a large payload's stored bytes if they are encrypted."""
MENTION = re.compile(r"\$o:large:[\w:.-]+")
"""A sealed value ends with the references that it holds, so that their owners are known without the key."""
SEALED_BODY = r"\$o:sealed:[0-9a-f]{8}:[\w-]{16}:[\w+/=]++(?: \$o:large:[\w:.-]++)*+"
_FILL = f'{{"{marks.PREFIX}fill":'

_REFERENCE = re.compile(rf'{marks.OPENING}large:([\w:.-]+)"')
_SEALED = re.compile(rf"{marks.OPENING}sealed:")
_ANY = re.compile(rf'{marks.OPENING}(?:large:|sealed:|fill")')
_SEALED_TEXT = re.compile(f'"{SEALED_BODY}"')

_decode_fill = msgspec.json.Decoder(dict[str, tuple[msgspec.Raw, list[tuple[Ref, msgspec.Raw]]]]).decode


def reference(body: str) -> str:
    return f'{LARGE}{body}"'


def references_in(document: str) -> list[str]:
    """Return the body of each reference."""
    return _REFERENCE.findall(document) if marks.found_in(document) else []


def found_in(document: str) -> bool:
    return marks.found_in(document) and _ANY.search(document) is not None


def has_sealed(document: str) -> bool:
    return marks.found_in(document) and _SEALED.search(document) is not None


def masked(text: str) -> str:
    """Return a text for people, such as an error's message, with a placeholder for each part that is sealed."""
    return _SEALED_TEXT.sub(marks.SEALED_PLACEHOLDER, text) if SEALED in text else text


def as_object(document: str) -> str:
    """Return arguments or a context for showing. If even their names are sealed, they become one member named *."""
    if is_envelope(document) and has_sealed(document):
        return f'{{"*":"{marks.SEALED_PLACEHOLDER}"}}'
    return outlined(document)


def outlined(document: str) -> str:
    """Fill arguments in for showing. Where a path leads into a large value, the whole input stands for that part."""
    if not document.startswith(_FILL):
        return document
    if has_sealed(document):
        return as_object(document)
    [(raw, inputs)] = _decode_fill(document).values()
    args = outlined(bytes(raw).decode())
    for ref, part in inputs:
        for path in (ref.path, ()):
            with suppress(Invalid, TypeError):
                args = documents.fill(args, [(ref.at, path, outlined(bytes(part).decode()))])
                break
    return args


def is_envelope(document: str) -> bool:
    """Return whether the whole document is one, so that not even its members or items are known."""
    return document.startswith((LARGE, SEALED, _FILL))


def fill_later(args: str, inputs: list[tuple[Ref, str]]) -> str:
    listed = documents.dump([(ref, msgspec.Raw(document)) for ref, document in inputs])
    return f"{_FILL}[{args},{listed}]}}"


def open(document: str, load: Callable[[str], str]) -> str:
    """Return the payload without envelopes. `load` gives the payload that a reference's body stands for.

    Raises `Sealed` if a part of it is, and `Invalid` if a path that was left for later leads nowhere.
    """
    if not found_in(document):
        return document
    if has_sealed(document):
        raise Sealed
    if whole := _REFERENCE.fullmatch(document):  # This spares a large value a copy.
        return open(load(whole[1]), load)
    return filled(_REFERENCE.sub(lambda found: open(load(found[1]), load), document))


def filled_if_possible(document: str) -> str:
    """A path that leads nowhere is left for the reader of the document to report."""
    if _FILL in document and not (has_sealed(document) or references_in(document)):
        with suppress(Invalid, msgspec.DecodeError):
            return filled(document)
    return document


def filled(document: str) -> str:
    """Do the filling that was left for later. The document must have no other envelopes."""
    if document.startswith('"') or not marks.found_in(document) or _FILL not in document:
        return document
    if document.startswith(_FILL):
        [(args, inputs)] = _decode_fill(document).values()
        try:
            return documents.fill_refs(_filled(args), [(ref, _filled(part)) for ref, part in inputs])
        except TypeError:
            raise Invalid("The arguments have no place for a result that is to go into them.") from None
    if (items := documents.items(document)) is not None:
        return documents.array([filled(item) for item in items])
    members = documents.members(document).items()
    return documents.dump({name: msgspec.Raw(_filled(member)) for name, member in members})


def _filled(document: bytes | msgspec.Raw) -> str:
    return filled(bytes(document).decode())
