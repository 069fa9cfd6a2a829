"""Kinds of field that several samples' requests have."""

from typing import Annotated

from pydantic import StringConstraints

Identifier = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9_-]{1,64}$")]
