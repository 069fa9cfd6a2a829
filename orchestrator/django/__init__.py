"""The Django app. Add "orchestrator.django" to INSTALLED_APPS, and import `engine` from here.

`project.py` is the engine, which `conf.py` configures and `apps.py` loads. `atomic.py` makes its verbs a part of
`atomic()` blocks, `lending.py` does so for transactional tasks, and `connections.py` renews the ORM's connections.
`urls.py` mounts the console, and `backend.py` serves `django.tasks`.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.django.project import ProjectEngine

    engine: ProjectEngine
else:
    # The engine reads Django's settings, which need not be configured yet when this package is imported.
    def __getattr__(name: str) -> object:
        if name == "engine":
            from orchestrator.django.project import ProjectEngine

            return globals().setdefault(name, ProjectEngine())
        raise AttributeError(f"module 'orchestrator.django' has no attribute {name!r}")


__all__ = ["engine"]
