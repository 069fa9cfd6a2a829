"""Connections to the broker, for the publisher, the outbox and the event bus.

All are made by kombu from the same settings as a worker's, so they agree on TLS, credentials, failover and Sentinel.
"""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlencode

from kombu import Connection
from kombu.utils.url import parse_url

from orchestrator.runtime.celery.adapters.connection import VerifiedConnection

if TYPE_CHECKING:
    from celery import Celery
    from redis import Redis

TIMEOUT_SECONDS = 1
_CONNECTION_OPTIONS = ("ssl", "virtual_host", "heartbeat", "login_method", "connect_timeout", "credential_provider")
_REMEDIES = {
    "CERTIFICATE_VERIFY_FAILED": "The certificate must name the URL's host. If a private authority signed it, add "
    "`?ssl_ca_certs=/path/to/ca.pem` to the URL, or to `broker_use_ssl` in a Celery app of your own.",
    "no permissions": "The Redis user needs the keys and channels under the namespace, as in "
    "`ACL SETUSER name ~orchestrator:* &orchestrator:* +@all -@admin`, and those of the outbox's exchanges and queues.",
    "inequivalent arg": "The queue exists with other arguments. Give every process the same queue settings, then "
    "delete the queue. No step is lost by that.",
    "ACCESS_REFUSED - access to": "The RabbitMQ user needs the rights to configure, write and read it.",
}


def explain(error: BaseException) -> str:
    """Return the text of a broker's error, followed by the remedy if we know one."""
    text = str(error) or type(error).__name__
    return next((f"{text.rstrip('.')}. {remedy}" for sign, remedy in _REMEDIES.items() if sign in text), text)


def split_options(urls: str) -> tuple[str, dict[str, Any]]:
    """Take the transport options, such as Sentinel's `master_name`, out of a URL's query. kombu would refuse them."""
    options: dict[str, Any] = {}
    plain = []
    for url in urls.split(";"):
        address, _, query = url.partition("?")
        kept = []
        for name, value in parse_qsl(query):
            if name == "db":  # This is redis-py's name for it.
                kept.append(("virtual_host", value))
            elif name.startswith("ssl_") or name in _CONNECTION_OPTIONS:
                kept.append((name, value))
            else:
                options[name] = value if name.endswith(("_name", "_password", "prefix")) else _typed(value)
        plain.append(f"{address}?{urlencode(kept)}" if kept else address)
    if urls.startswith("sentinel://"):
        options["sentinel_kwargs"] = _sentinel_options(plain[0], options.pop("sentinel_password", None))
    return ";".join(plain), options


def _typed(value: str) -> Any:
    try:
        return json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return value


def _sentinel_options(url: str, password: str | None) -> dict[str, Any]:
    """kombu applies a URL's TLS options to the master only. The sentinels get them too."""
    tls: Any = parse_url(url).get("ssl")
    secure = {"ssl": True, **(tls if isinstance(tls, dict) else {})} if tls else {}
    return {"password": password, "socket_timeout": 5, "socket_connect_timeout": 5, **secure}


def to_broker(app: "Celery", **options: Any) -> Connection:
    """Return a connection to the app's broker that fails within a second or so. The keywords are transport options."""
    return _impatient(app.connection_for_write(connect_timeout=TIMEOUT_SECONDS), options)


def to_url(url: str) -> Connection:
    plain, options = split_options(url)
    return _impatient(VerifiedConnection(plain, connect_timeout=TIMEOUT_SECONDS, transport_options=options), {})


def _impatient(connection: Connection, options: dict[str, Any]) -> Connection:
    sockets = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), TIMEOUT_SECONDS)
    given: dict[str, Any] = {**(connection.transport_options or {}), **sockets}
    if given.get("sentinel_kwargs"):
        given["sentinel_kwargs"] = {**given["sentinel_kwargs"], **sockets}
    timeouts = dict.fromkeys(("read_timeout", "write_timeout"), TIMEOUT_SECONDS)
    connection.transport_options = {**given, **timeouts, "max_retries": 0, **options}
    return connection


def connected(connection: Connection) -> Connection:
    """Connect now. Each broker of a failover list gets one try."""
    connection.ensure_connection(max_retries=max(len(connection.alt) - 1, 0), interval_start=0, interval_step=0)
    return connection


class RedisSource:
    """Makes clients for the Redis that a kombu connection would reach."""

    explain = staticmethod(explain)

    def __init__(self, new_connection: Callable[[], Connection]) -> None:
        self._new_connection = new_connection
        connection = new_connection()
        connection.transport  # noqa: B018 - On a background thread, a fork could leave this import half done.
        self.key_prefix: str = (connection.transport_options or {}).get("global_keyprefix", "")

    def connect(self) -> "Redis":
        from redis import Redis

        with connected(self._new_connection()) as connection:
            channel: Any = connection.default_channel
            # The pool knows the address, the credentials and TLS. It connects again after kombu has let it go.
            return Redis.from_pool(channel.pool)
