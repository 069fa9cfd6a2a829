"""Makes permanent the values that reading a payload supplies, such as defaults, so that every later reading agrees.

To fix a payload here means to store it again with those values. Nothing is being repaired.
"""

from typing import Any

from orchestrator.authoring.functions.parameters import Parameters
from orchestrator.authoring.payloads.codec import Codec
from orchestrator.model import documents, marks
from orchestrator.model.errors import Invalid


def load(codec: Codec, document: str, what: str) -> tuple[Any, str | None]:
    """Return the value, and the document to store in place of this one if this one leaves part of the value open."""
    value = codec.load(document, what)
    return value, _fixed(codec, document, value, what) if codec.needs_fixing else None


def arguments(parameters: Parameters, args: str, replaying: bool = False) -> str | None:
    """Return the input to store in place of this one, if this one leaves out a default or part of a value."""
    whole = with_defaults(parameters, args, replaying)
    return given_arguments(parameters, whole) or (None if whole is args else whole)


def with_defaults(parameters: Parameters, args: str, replaying: bool = False) -> str:
    """Return a run's input, with the default of each parameter that it leaves out.

    It is the same object if there is none.
    """
    if not (defaults := parameters.storable_defaults):
        return args
    given = {name: document.decode() for name, document in documents.members(args).items()}
    added = {name: document for name, document in defaults.items() if name not in given}
    if replaying:
        # Storing `rate: float = 1` makes it 1.0, but the steps in the history may have been made from the 1.
        added = {name: document for name, document in added.items() if _keeps_its_type(parameters, name)}
    if not added:
        return args
    whole = given | added
    return documents.record(({name: whole[name] for name in parameters.names if name in whole} | whole).items())


def _keeps_its_type(parameters: Parameters, name: str) -> bool:
    stored = parameters.codec(name).load(parameters.storable_defaults[name], name)
    return type(stored) is type(parameters.default(name))


def given_arguments(parameters: Parameters, args: str) -> str | None:
    """Return the arguments to store in place of these, if these leave part of a value open. No argument is added."""
    members = {name: document.decode() for name, document in documents.members(args).items()}
    values = parameters.load(args)
    fixed = {
        name: better
        for name, document in members.items()
        if (codec := parameters.codec(name)).needs_fixing and (better := _fixed(codec, document, values[name], name))
    }
    return documents.record((members | fixed).items()) if fixed else None


def invented(parameters: Parameters, args: str, values: dict[str, Any]) -> dict[str, str]:
    """Return the current value of each argument that a `default_factory` may have filled in when it was read."""
    found = {}
    for name, stored in documents.members(args).items() if parameters.invents else ():
        codec, document = parameters.codec(name), stored.decode()
        fixed = _fixed(codec, document, values[name], name) if codec.invents else None
        if fixed and _lacks(documents.parse(document), documents.parse(fixed)):
            found[name] = fixed
    return found


def _fixed(codec: Codec, document: str, value: Any, what: str) -> str | None:
    try:
        if codec.shape.write(value) == marks.without_state(document):
            return None
        canonical = codec.dump(value, what)
    except (Invalid, ValueError):  # The value can be read but not written, so its document has to stay as it is.
        return None
    old = documents.parse_marked(document)
    whole = _with_extras(documents.parse_marked(canonical), old)
    if whole == old:
        return None
    try:
        merged = documents.dump(whole)
        return merged if codec.load(merged, what) == value else canonical
    except Invalid:
        return canonical


def _with_extras(new: Any, old: Any) -> Any:
    """Keep the members that this reader's type ignores, because another reader may need them."""
    if isinstance(new, dict) and isinstance(old, dict):
        extras = {key: value for key, value in old.items() if key not in new and key != marks.UNSET}
        return extras | {key: _with_extras(value, old.get(key)) for key, value in new.items()}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(_with_extras, new, old))
    return new


def _lacks(old: Any, new: Any) -> bool:
    if isinstance(new, dict) and isinstance(old, dict):
        return any(key not in old or _lacks(old[key], value) for key, value in new.items())
    return isinstance(new, list) and isinstance(old, list) and any(map(_lacks, old, new))
