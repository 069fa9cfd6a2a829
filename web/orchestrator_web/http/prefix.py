"""Serves an app under the path that a proxy gives it, so that its links and redirects lead back there."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from orchestrator.settings import is_url_prefix


def under_prefix(app: WSGIApplication, configured: str | None) -> WSGIApplication:
    """A server or a framework that mounts the app has set SCRIPT_NAME, and that is left as it is."""
    prefix = normal(configured or "")

    def prefixed(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not environ.get("SCRIPT_NAME"):
            path, forwarded = environ.get("PATH_INFO", ""), environ.get("HTTP_X_FORWARDED_PREFIX", "")
            if prefix:
                environ["SCRIPT_NAME"] = prefix
                if f"{path}/".startswith(f"{prefix}/"):
                    environ["PATH_INFO"] = path.removeprefix(prefix) or "/"
            elif is_url_prefix(forwarded):
                environ["SCRIPT_NAME"] = normal(forwarded)
        return app(environ, start_response)

    return prefixed


def normal(prefix: str) -> str:
    return f"/{prefix.strip('/')}".rstrip("/")
