"""The keys by which nodes share a limit or a rate, and starts share a debounce."""

from hashlib import blake2s

from orchestrator.model.failure import storable

LONGEST_KEY = 200


def key_of(scope: str, text: str) -> str:
    """`text` is the key's template, filled in from the arguments."""
    if len(text) > LONGEST_KEY or not text.isprintable():
        text = f"{storable(text[:40])}~{blake2s(text.encode()).hexdigest()}"
    return f"{scope}/{text}"
