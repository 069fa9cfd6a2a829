"""Reports a step's failure to Sentry, if the application has set that up.

Sentry's SDK makes events of log records only up to its version 2, so it is told directly, and to ignore the record.
"""

import sys
from collections.abc import Mapping
from typing import Any

FLUSH_SECONDS = 1.5
_TAGS = ("workflow", "workflow_id", "run_id", "node")


def _sdk() -> Any:
    # Another thread may be half way through importing the module.
    sdk = sys.modules.get("sentry_sdk")
    return sdk if hasattr(sdk, "is_initialized") and sdk and sdk.is_initialized() else None


def ignore(logger: str) -> None:
    if _sdk():
        from sentry_sdk.integrations import logging

        getattr(logging, "ignore_logger_for_events", logging.ignore_logger)(logger)


def report(message: str, error: BaseException | None, where: Mapping[str, object]) -> None:
    if sdk := _sdk():
        scope = {"tags": {name: where[name] for name in _TAGS}, "extras": dict(where)}
        if error is None:
            sdk.capture_message(message, "error", **scope)
        else:
            sdk.capture_exception(error, **scope)


def flush() -> None:
    """A pool's child process exits without running the SDK's own exit hook, and at once after a timeout."""
    if sdk := _sdk():
        sdk.flush(FLUSH_SECONDS)
