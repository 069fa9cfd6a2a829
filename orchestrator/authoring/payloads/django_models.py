"""Finds Django's model instances in a value that was refused, so that the refusal can give the remedy."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any, get_args

from pydantic import BaseModel

from orchestrator.model.bounds import MAX_PAYLOAD_DEPTH

_MOST_PARTS = 10_000


def remedy(value: object) -> str | None:
    """Return what to say if the value, or the annotation, is or holds a model or a queryset."""
    models = sys.modules.get("django.db.models")
    if models is None:
        return None
    for part in islice(_parts(value, MAX_PAYLOAD_DEPTH), _MOST_PARTS):
        # `__class__` sees through lazy objects, such as `request.user`.
        kind: Any = part if isinstance(part, type) else part.__class__
        if issubclass(kind, models.Model):
            return (
                f"{kind.__name__} is a Django model, and a stored copy of a row would be out of date when a step reads "
                f"it. Pass its primary key, and load it in the task with {kind.__name__}.objects.get(pk=...)."
            )
        if issubclass(kind, models.QuerySet):
            return 'A QuerySet cannot be stored. Pass its primary keys, as in list(rows.values_list("pk", flat=True)).'
    return None


def _parts(value: Any, depth: int) -> Iterator[Any]:
    yield value
    inner: Any = get_args(value)
    if isinstance(value, Mapping):
        inner = value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        inner = value
    elif isinstance(value, BaseModel):
        inner = vars(value).values()
    elif is_dataclass(value):
        inner = [one.type if isinstance(value, type) else getattr(value, one.name, None) for one in fields(value)]
    for part in inner if depth else ():
        yield from _parts(part, depth - 1)
