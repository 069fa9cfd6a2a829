"""What a run's tags may be."""

import math
from collections.abc import Mapping

from orchestrator.model.bounds import MAX_NAME, MAX_TAGS, check_name
from orchestrator.model.errors import Invalid, TooLarge
from orchestrator.model.state import Tag


def check_tag(name: str, value: Tag) -> Tag:
    check_name(name, "tag name")
    if isinstance(value, str) and value.isprintable() and len(value) <= MAX_NAME:
        return str.__str__(value)
    if not (isinstance(value, int | float) and abs(value) <= 2**53 and math.isfinite(value)):
        raise Invalid(
            f"The tag {name!r} must be a boolean, a number up to 2**53, or up to {MAX_NAME} printable characters.",
            f"tags.{name}",
        )
    # A number may be of a subclass, such as an enum, which cannot be stored.
    return value if isinstance(value, bool) else float(value) if isinstance(value, float) else int(value)


def check_tags(tags: Mapping[str, Tag]) -> dict[str, Tag]:
    _check_count(tags)
    return {name: check_tag(name, value) for name, value in tags.items()}


def check_changes(changes: Mapping[str, Tag | None]) -> dict[str, Tag | None]:
    """None removes a tag."""
    return {
        check_name(name, "tag name"): None if value is None else check_tag(name, value)
        for name, value in changes.items()
    }


def changed_tags(tags: Mapping[str, Tag], changes: Mapping[str, Tag | None]) -> dict[str, Tag]:
    result = {name: value for name, value in {**tags, **changes}.items() if value is not None}
    _check_count(result)
    return result


def _check_count(tags: Mapping[str, Tag]) -> None:
    if len(tags) > MAX_TAGS:
        raise TooLarge(f"A run may have {MAX_TAGS} tags.", "tags")
