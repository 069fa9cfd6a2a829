"""Reads what the engine needs from a project's settings: ORCHESTRATOR, DATABASES and the Celery app."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from orchestrator.model.errors import SettingsError, nearest
from orchestrator.settings import PREFIX, Overrides

if TYPE_CHECKING:
    from celery import Celery

_OWN_KEYS = ("DATABASE", "MODULES", "MIDDLEWARE", "LIFESPAN", "CELERY_APP", "CONSOLE_PERMISSION", "CONSOLE_USER")
_CELERY_MODULES = ("celery", "celery_app", "celeryapp")
FIND: Any = object()


@dataclass(frozen=True)
class Options:
    """The ORCHESTRATOR setting. Code is named by dotted paths, because a settings file cannot import models."""

    database: str
    modules: tuple[str, ...]
    middleware: tuple[str, ...]
    lifespan: str | None
    celery_app: str | None
    console_permission: str | None
    console_user: str | None
    overrides: Overrides

    @classmethod
    def read(cls) -> "Options":
        given = getattr(settings, "ORCHESTRATOR", {})
        if not isinstance(given, Mapping):
            raise ImproperlyConfigured(f"The ORCHESTRATOR setting must be a dict, not {type(given).__name__}.")
        known = [*_OWN_KEYS, *(name.upper() for name in Overrides.__annotations__ if name != "database_url")]
        if "DATABASE_URL" in given:
            raise ImproperlyConfigured(
                'ORCHESTRATOR takes no "DATABASE_URL". Put the database in DATABASES, and its alias in "DATABASE".'
            )
        for key in given.keys() - set(known):
            raise ImproperlyConfigured(f"ORCHESTRATOR has no key {key!r}.{nearest(str(key).upper(), known)}")
        alias = given.get("DATABASE", DEFAULT_DB_ALIAS)
        if alias not in connections:
            raise ImproperlyConfigured(f'ORCHESTRATOR["DATABASE"] must be an alias in DATABASES, not {alias!r}.')
        return cls(
            alias,
            _paths(given, "MODULES"),
            _paths(given, "MIDDLEWARE"),
            given.get("LIFESPAN"),
            given.get("CELERY_APP", os.environ.get(f"{PREFIX}CELERY_APP", "").strip() or FIND),
            given.get("CONSOLE_PERMISSION"),
            given.get("CONSOLE_USER"),
            cast(Overrides, {key.lower(): value for key, value in given.items() if key not in _OWN_KEYS}),
        )


def _paths(given: Mapping[str, Any], key: str) -> tuple[str, ...]:
    paths = given.get(key, ())
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str) for path in paths):
        raise ImproperlyConfigured(f'ORCHESTRATOR["{key}"] must be a list of dotted paths, not {paths!r}.')
    return tuple(paths)


def database_url(connection: BaseDatabaseWrapper) -> str:
    """Return the URL by which the engine's own connections reach the tables that this one does."""
    from orchestrator.store.connections import urls

    if connection.vendor == "sqlite":
        in_memory = connection.is_in_memory_db()  # type: ignore[attr-defined]
        return urls.of_file(None if in_memory else str(connection.settings_dict["NAME"]))
    if connection.vendor != "postgresql":
        raise SettingsError(_unsupported(connection), "database_url")
    parameters = connection.get_connection_params()
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        parameters["options"] = f"{parameters.get('options', '')} -c role={escaped}".strip()
    return urls.of_libpq(parameters)


def _unsupported(connection: BaseDatabaseWrapper) -> str:
    return (
        f"Workflows need PostgreSQL or SQLite, but DATABASES[{connection.alias!r}] has the engine "
        f'{connection.settings_dict["ENGINE"]}. Add such a database, and give its alias as ORCHESTRATOR["DATABASE"].'
    )


def wait_for_sqlites_lock(connection: BaseDatabaseWrapper) -> None:
    """Workers write all the time, and a transaction that has only read cannot wait for them: it fails at once."""
    if connection.vendor == "sqlite":
        connection.settings_dict["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")


def celery_app(name: str | None) -> "Celery | None":
    """Return the app that is named. Without a name, it is the one that the project has made, if it has made one."""
    if name is not FIND:
        from orchestrator.client.modules import load_celery_app

        return load_celery_app(name if ":" in name else ":".join(name.rsplit(".", 1))) if name else None
    for module in _usual_celery_modules():
        import_module(module)
    # Celery's public `current_app` would make an app of its own where there is none, and make it the default.
    state = sys.modules.get("celery._state")
    made = (state.default_app, state._tls.current_app) if state else ()
    return next((app for app in made if app is not None and app.main != "default"), None)


def _usual_celery_modules() -> Iterator[str]:
    """They lie beside the settings, or in a package above them."""
    package = getattr(settings, "SETTINGS_MODULE", None) or ""
    while package := package.rpartition(".")[0]:
        yield from (module for name in _CELERY_MODULES if find_spec(module := f"{package}.{name}"))


def check(**_: object) -> list[checks.CheckMessage]:
    """Django's system check."""
    connection, found = connections[Options.read().database], list[checks.CheckMessage]()
    if connection.vendor not in ("postgresql", "sqlite"):
        found.append(checks.Warning(_unsupported(connection), id="orchestrator.W001"))
    if os.environ.get(f"{PREFIX}DATABASE_URL", "").strip():
        message = f"{PREFIX}DATABASE_URL is ignored here, because the engine uses DATABASES[{connection.alias!r}]."
        hint = 'Unset it. To keep runs in another database, give its alias as ORCHESTRATOR["DATABASE"].'
        found.append(checks.Warning(message, hint, id="orchestrator.W002"))
    return found
