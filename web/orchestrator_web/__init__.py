"""The HTTP API and the console, as a Flask app, a blueprint for your own, or an ASGI app.

`api/` has the API's resources, and `console/` the pages for people. `http/` has what they share: the guard, errors,
tracing and long requests. `endpoints.py` declares an endpoint, and `app.py` puts the parts together. `server/` and
`commands.py` serve the app. The engine is reached through `orchestrator.client` alone, never the store or the runtime.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.model.access import User
    from orchestrator_web.app import blueprint, create_app, create_asgi_app
    from orchestrator_web.endpoints import current_user, needs, public, run_of
else:
    # Flask is slow to import, and the command line imports this package to list its commands.
    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'orchestrator_web' has no attribute {name!r}")


__all__ = ["User", "blueprint", "create_app", "create_asgi_app", "current_user", "needs", "public", "run_of"]
_MODULES = {
    "orchestrator.model.access": "User",
    "orchestrator_web.app": "blueprint create_app create_asgi_app",
    "orchestrator_web.endpoints": "current_user needs public run_of",
}
