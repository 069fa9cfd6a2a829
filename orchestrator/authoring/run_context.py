"""A run's context: the few small values that come with its start, and reach all that it does."""

from collections.abc import Mapping
from typing import Any

from orchestrator.authoring.payloads.codec import ANY
from orchestrator.model.bounds import check_name
from orchestrator.model.errors import Invalid, TooLarge

MAX_CONTEXT_BYTES = 4096  # The context is stored again with each change of its run.


def dump_context(context: Mapping[str, Any] | None) -> str | None:
    """Return the context as one payload, or None if it is empty."""
    if context is None:
        return None
    if not isinstance(context, Mapping):
        kind = type(context).__name__
        raise Invalid(f"The context must map names to values, as in {{'tenant': 'acme'}}. It is a {kind}.", "context")
    if not context:
        return None
    if len(context) <= MAX_CONTEXT_BYTES:
        for name in context:
            check_name(name, "name in the context")
        document = ANY.dump(dict(context), "context")
        if len(document.encode()) <= MAX_CONTEXT_BYTES:
            return document
    raise TooLarge(f"A context may have {MAX_CONTEXT_BYTES:,} bytes of JSON. Pass more as an argument.", "context")


def load_context(document: str | None) -> dict[str, Any]:
    loaded: dict[str, Any] = {} if document is None else ANY.load(document, "context")
    return loaded
