"""The pytest plugin. It adds one fixture, and loads the engine only for tests that ask for it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from orchestrator.testing.sandbox import Sandbox


@pytest.fixture
def workflows() -> Iterator["Sandbox"]:
    """An orchestrator engine of this test's own, on a database in memory, that skips time while it waits.

    For the length of the test, the application's own engines use it too.
    """
    from orchestrator.testing.sandbox import Sandbox

    with Sandbox() as sandbox:
        yield sandbox
