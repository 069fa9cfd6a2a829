"""Who may use the server.

Without a token, only programs on this machine and the server's own pages may. With a token, whoever has it may.
"""

import hmac
import ipaddress
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import urlsplit

from flask import Response, current_app, g, request
from itsdangerous import TimestampSigner
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized

from orchestrator.client.engine import Orchestrator

COOKIE = "orchestrator_session"
SESSION = timedelta(hours=12)
LET_IN = "orchestrator.let_in"
"""A host that has authenticated the request itself sets this key of the WSGI environment, which no header can."""

View = TypeVar("View", bound=Callable[..., Any])


def public(view: View) -> View:
    """Serve a view without the token. It must ask `is_trusted` before it shows anything of the engine's."""
    view.needs_no_token = True  # type: ignore[attr-defined]
    return view


def is_trusted() -> bool:
    return not g.get("orchestrator_stranger", False)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def check(engine: Orchestrator) -> None:
    """Runs before each request."""
    _refuse_other_sites()
    token = engine.settings.token
    if LET_IN in request.environ or (_has_token(token) if token else _is_local()):
        return
    g.orchestrator_stranger = True
    endpoint = request.endpoint or ""
    if endpoint.endswith("console.static") or hasattr(current_app.view_functions.get(endpoint), "needs_no_token"):
        return
    if token:
        raise Unauthorized(
            "Send the server's ORCHESTRATOR_TOKEN as 'Authorization: Bearer TOKEN', "
            f"or sign in at {request.script_root}/ui.",
            www_authenticate=WWWAuthenticate("Bearer", {"realm": "orchestrator"}),
        )
    raise Forbidden(
        "With no token, this server answers only direct requests from its own machine, addressed to localhost. "
        "To serve any other address, set ORCHESTRATOR_TOKEN."
    )


def seal(response: Response) -> Response:
    """Runs after each request. Keeps other sites from framing or embedding the reply."""
    response.headers.setdefault("X-Content-Type-Options", "nosniff")
    response.headers.setdefault("X-Frame-Options", "DENY")
    response.headers.setdefault("Cross-Origin-Resource-Policy", "same-origin")
    return response


def sign_in(engine: Orchestrator, response: Response, given: str) -> bool:
    """If `given` is the token, set a cookie that stands for it and does not reveal it."""
    token = engine.settings.token
    if not token or not _same(given.strip(), token):
        return False
    session = _signer(token).sign("operator").decode()
    secure = request.is_secure or request.headers.get("Origin", "").startswith("https://")
    response.set_cookie(
        COOKIE, session, max_age=SESSION, path=_cookie_path(), httponly=True, samesite="Lax", secure=secure
    )
    return True


def sign_out(response: Response) -> None:
    response.delete_cookie(COOKIE, path=_cookie_path())


def _cookie_path() -> str:
    """The host's other apps, and other clusters' consoles, do not get the cookie."""
    return request.root_path + request.path.rpartition("/ui/")[0] + "/"


def _refuse_other_sites() -> None:
    headers = request.headers
    site, origin = headers.get("Sec-Fetch-Site"), headers.get("Origin")
    if site == "same-origin":
        return
    # Following a link from another site is safe, because that site cannot read the page that opens.
    followed_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    other_site = site not in (None, "none") and not followed_link
    if other_site or (origin is not None and origin.partition("://")[2].lower() != headers.get("Host", "").lower()):
        raise Forbidden("A page on another site may not use this server. Call it from a program, or from /ui.")


def _is_local() -> bool:
    if "X-Forwarded-For" in request.headers or "Forwarded" in request.headers:
        return False  # A proxy on this machine passes on requests from other machines.
    try:
        # Another site can point its own name at 127.0.0.1, and a browser then sends that name as Host.
        name = urlsplit(f"//{request.headers.get('Host', 'localhost')}").hostname
    except ValueError:
        return False
    return is_loopback(name or "") and is_loopback(request.remote_addr or "")


def _has_token(token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return _same(given.strip().encode("latin-1").decode(errors="replace"), token)
    return _signer(token).validate(request.cookies.get(COOKIE, ""), max_age=int(SESSION.total_seconds()))


def _same(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode(errors="replace"))


def _signer(token: str) -> TimestampSigner:
    return TimestampSigner(token, salt=COOKIE, key_derivation="hmac", digest_method="sha256")
