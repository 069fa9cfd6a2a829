"""Tells a caller what to do about a stored row that cannot be decoded."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import DecodeError

from orchestrator.model.errors import Conflict


@contextmanager
def explaining_damage() -> Iterator[None]:
    """Only a client may call this a refusal. Inside the engine, a refusal would fail the step that met the row."""
    try:
        yield
    except DecodeError as error:
        raise Conflict(
            f"A stored row of this run is damaged ({error}), so nothing was changed. Repair the run's rows in "
            "orchestrator_runs and orchestrator_nodes, or restore them from a backup, and then try again."
        ) from error
