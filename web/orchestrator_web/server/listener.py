"""Opens the socket that the server listens on."""

import errno
import os
import socket

from orchestrator.model.errors import SettingsError
from orchestrator_web.http import guard


def listen(host: str, port: int, needs_credentials: bool | None) -> socket.socket:
    if not needs_credentials and not guard.is_loopback(host):
        raise SettingsError(
            f"Serving on {host or 'every address'} lets other machines in, so it needs a token. "
            "Make one with `orchestrator token create NAME --role admin`, or set ORCHESTRATOR_TOKEN to a long "
            "random text, such as the output of `openssl rand -hex 32`.",
            "token",
        )
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SettingsError(f"Port {port} is in use. Stop what uses it, or choose another with --port.") from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the name is not known"
        raise SettingsError(f"Cannot serve on {host}:{port}: {cause}. Check --host and --port.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
