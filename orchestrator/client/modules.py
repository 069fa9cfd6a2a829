"""Imports the modules that hold a user's workflows and Celery app."""

import importlib
import os
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from orchestrator.model.errors import SettingsError

if TYPE_CHECKING:
    from celery import Celery

_IN_DJANGO = (
    'Add "orchestrator.django" to INSTALLED_APPS, import `engine` from it in place of making an Orchestrator, '
    "and run commands as `manage.py orchestrator VERB`."
)


def load_module(name: str) -> ModuleType:
    """Import a module by its dotted name or its file. This makes the working directory importable."""
    _importable(os.getcwd())
    if name.endswith(".py") or os.sep in name:
        return _load_file(Path(name))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{name}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its own imports does not.
        raise SettingsError(f"There is no module {name!r} here. Give a dotted name or a .py file.", "modules") from None
    except Exception as error:
        if type(error).__name__ == "AppRegistryNotReady" or "settings are not configured" in str(error):
            raise SettingsError(f"{name} needs Django, which is not set up yet. {_IN_DJANGO}", "modules") from error
        raise


def load_celery_app(name: str) -> "Celery":
    load_module(name.partition(":")[0])
    try:
        app: Celery = pkgutil.resolve_name(name)
    except (AttributeError, ValueError):
        app = None  # type: ignore[assignment]
    if not hasattr(app, "send_task"):
        raise SettingsError(f"ORCHESTRATOR_CELERY_APP must be 'module:attribute' of a Celery app, not {name!r}.")
    return app


def _load_file(given: Path) -> ModuleType:
    path = given.resolve()
    if not path.exists():
        raise SettingsError(f"There is no file {str(given)!r}.", "modules")
    # It gets the name that an import would give it, so that its definitions are not made twice.
    root = path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    _importable(str(root))
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    module = importlib.import_module(name)
    if not Path(module.__file__ or path).resolve().is_relative_to(path):
        raise SettingsError(f"{str(given)!r} has the name of another module, {module.__file__}. Rename it.", "modules")
    return module


def _importable(directory: str) -> None:
    if directory not in sys.path:
        sys.path.insert(0, directory)
