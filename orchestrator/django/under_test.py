"""Keeps Django's tests away from the real database and broker, also where they have not asked for a sandbox."""

import sys
import threading
from typing import TYPE_CHECKING, Any

from django.db import connections
from django.db.models.signals import post_migrate

if TYPE_CHECKING:
    from orchestrator.testing.sandbox import Sandbox


def is_testing() -> bool:
    """Return whether a runner has called `setup_test_environment`. Django's own does, and so does pytest-django.

    `mail.outbox` would be a public sign of that, but the locmem email backend makes it in production too.
    """
    utils = sys.modules.get("django.test.utils")
    return utils is not None and hasattr(utils._TestState, "saved_data")


class ImplicitSandbox:
    """Its runs last as long as the test's rows: until a `TestCase` rolls back, or a `TransactionTestCase` flushes."""

    def __init__(self) -> None:
        self._connections: list[Any] = []
        self._lock = threading.RLock()
        self._sandbox: Sandbox | None = None
        self._test: object = None

    def watch(self) -> None:
        """Call it on the thread that sets Django up, which is the one that runs the tests."""
        self._connections = list(connections.all())
        post_migrate.connect(self.close)  # A flush sends it.

    def sandbox(self) -> "Sandbox | None":
        if not is_testing():
            return None
        from orchestrator.testing.sandbox import Sandbox

        blocks = [block for one in self._connections for block in one.atomic_blocks if block._from_testcase]
        test = blocks[-1] if blocks else None
        with self._lock:
            if self._sandbox is None or self._test is not test:
                self.close()
                self._sandbox, self._test = Sandbox(), test
                assert self._sandbox._django
                self._sandbox._django.connections = self._connections
            return self._sandbox

    def close(self, **_: object) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            sandbox.close()
