"""The test kit: the real engine with no services, and with time, tasks and failures under a test's control.

It builds on the client and the runtime's eager mode. Nothing below it imports it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.testing.histories import check_history, export_history
    from orchestrator.testing.recording import Call, InjectedFailure
    from orchestrator.testing.runtime import Published
    from orchestrator.testing.sagas import Fault, Trial
    from orchestrator.testing.sandbox import Sandbox

__all__ = ["Call", "Fault", "InjectedFailure", "Published", "Sandbox", "Trial", "check_history", "export_history"]

# pytest imports this package in every project that has it installed, so names load on first use.
_MODULES = {
    "Call": "recording",
    "Fault": "sagas",
    "InjectedFailure": "recording",
    "Published": "runtime",
    "Sandbox": "sandbox",
    "Trial": "sagas",
    "check_history": "histories",
    "export_history": "histories",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
