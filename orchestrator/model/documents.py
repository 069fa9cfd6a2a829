"""Work on JSON text that needs no type annotations: references, templates and comparison."""

from collections.abc import Iterable
from typing import Any

import msgspec

from orchestrator.model.errors import Invalid
from orchestrator.model.spec import Path, Template

_encode = msgspec.json.Encoder().encode
parse = msgspec.json.Decoder().decode
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def dump(value: object) -> str:
    return _encode(value).decode()


def members(document: str) -> dict[str, bytes]:
    """An object's members, each still as JSON."""
    return {name: bytes(raw) for name, raw in _members(document).items()}


def array(documents: Iterable[str]) -> str:
    return f"[{','.join(documents)}]"


def record(documents: Iterable[tuple[str, str]]) -> str:
    return "{" + ",".join(f"{dump(name)}:{document}" for name, document in documents) + "}"


def pick(value: Any, path: Path) -> Any:
    for depth, part in enumerate(path):
        try:
            if not isinstance(value, dict | list):
                raise TypeError
            value = value[str(part)] if isinstance(value, dict) else value[int(part)]
        except (LookupError, TypeError, ValueError):
            missing = ".".join(map(str, path[: depth + 1]))
            raise Invalid(f"The value has no {missing!r}.", missing) from None
    return value


def fill(args: str, values: Iterable[tuple[Path, Path, str]]) -> str:
    """For each (at, path, document), put that part of the document into the arguments."""
    filled = parse(args)
    for at, path, document in values:
        holder = pick(filled, at[:-1]) if len(at) > 1 else filled
        holder[at[-1]] = pick(parse(document), path) if path else msgspec.Raw(document)
    return dump(filled)


def render(template: Template, args: str) -> str:
    values = parse(args) if template else None
    parts = (part if isinstance(part, str) else pick(values, part) for part in template)
    return "".join(part if isinstance(part, str) else dump(part) for part in parts)


def same(first: str, second: str) -> bool:
    if first == second:
        return True
    one, other = parse(first), parse(second)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
