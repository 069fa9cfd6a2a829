"""The HTTP API and the console, as a Flask app, a blueprint for your own, or an ASGI app.

`api/` has the API's resources, and `console/` the pages for people. `http/` has what they share: the guard, errors,
tracing and long requests. `endpoints.py` declares an endpoint, and `app.py` puts the parts together. `server/` and
`commands.py` serve the app. The engine is reached through `orchestrator.client` alone, never the store or the runtime.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator_web.app import blueprint, create_app, create_asgi_app
else:
    # Flask is slow to import, and the command line imports this package to list its commands.
    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(import_module("orchestrator_web.app"), name)
        raise AttributeError(f"module 'orchestrator_web' has no attribute {name!r}")


__all__ = ["blueprint", "create_app", "create_asgi_app"]
