"""Reads a database URL, in SQLAlchemy's form or in libpq's."""

import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from orchestrator.model.errors import SettingsError
from orchestrator.settings import redact

_HOST_LIST = re.compile(r"(postgres[\w+]*://(?:.*@)?)([^/?@]*,[^/?@]*)((?:[/?][^@]*)?)")
_HOST_AND_PORT = re.compile(r"(?:\[(.*)\]|([^:]*))(?::(\d+))?")
_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "10000", "application_name": "orchestrator"}
# Providers put these in the URLs that they show, for other drivers. libpq would refuse them.
_FOR_OTHER_DRIVERS = ("pgbouncer", "supa")


def parse(text: str) -> URL:
    try:
        listed = _HOST_LIST.fullmatch(text)
        return _with_hosts(make_url(listed[1] + listed[3]), listed[2]) if listed else make_url(text)
    except (ArgumentError, ValueError):
        raise SettingsError(f"The database URL {redact(text)!r} is malformed.", "database_url") from None


def _with_hosts(url: URL, listed: str) -> URL:
    """SQLAlchemy takes libpq's `h1:5432,h2:5432` only as query parameters."""
    hosts, ports = [], []
    for address in listed.split(","):
        if not (found := _HOST_AND_PORT.fullmatch(address)):
            raise ValueError(address)
        hosts.append(unquote(found[1] or found[2] or ""))
        ports.append(found[3] or "5432")
    return url.update_query_dict({"host": ",".join(hosts), "port": ",".join(ports)})


def of_file(path: str | None) -> str:
    """Return the URL of a SQLite file, which may be given as a `file:` URI. With None, the database is in memory."""
    if path and path.startswith("file:"):
        path = unquote(urlsplit(path).path)
    return URL.create("sqlite", database=path).render_as_string()


def of_libpq(parameters: Mapping[str, object]) -> str:
    """Return the URL for a driver's keyword arguments. Those that libpq does not know are the driver's own."""
    from psycopg import pq

    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    query = {name: str(value) for name, value in parameters.items() if name in known and value not in (None, "")}
    query.pop("client_encoding", None)
    host, port = None, None
    if re.fullmatch(r"[\w.-]+", query.get("host", "")):
        host, port = query.pop("host"), int(query.pop("port")) if "port" in query else None
    elif "port" in query and "," not in query["port"]:  # To libpq, one port serves every host.
        query["port"] = ",".join([query["port"]] * (query.get("host", "").count(",") + 1))
    user = query.pop("user", None)
    password = query.pop("password", None) if user else None
    url = URL.create("postgresql", user, password, host, port, query.pop("dbname", None), query)
    return url.render_as_string(hide_password=False)


def for_psycopg(url: URL) -> URL:
    """Return the URL with our defaults. Every option that it has, such as `sslmode`, goes to libpq as it is."""
    options = {**_DEFAULTS, **url.difference_update_query(_FOR_OTHER_DRIVERS).query, "client_encoding": "utf8"}
    if "," in ",".join(url.normalized_query.get("host", ())):
        options.setdefault("target_session_attrs", "primary")  # Otherwise libpq would settle for a standby.
    return url.set(drivername="postgresql+psycopg", query=options)
