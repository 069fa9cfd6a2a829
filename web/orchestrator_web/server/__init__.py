"""Serves any WSGI app from this process. It knows nothing of the routes or of the engine."""

from orchestrator_web.server.listener import listen, url_of
from orchestrator_web.server.waitress_adapter import THREADS, serving

__all__ = ["THREADS", "listen", "serving", "url_of"]
