"""What the long-running commands of a cluster check before they start."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.cli.banner import log
from orchestrator.cli.engines import process_engine
from orchestrator.model.errors import Unavailable

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator


def cluster_engine(command: str, modules: Sequence[str] | None, log_level: str) -> "Orchestrator":
    from celery import signals

    from orchestrator.client.admin import Admin

    engine = process_engine(modules, log_level)
    Admin(engine).require_shared_broker(command)
    signals.setup_logging.connect(_keep_our_logging)
    return engine


def _keep_our_logging(**_: object) -> None:
    """Celery leaves logging and stdout alone if this signal has any receiver."""


def check_database(engine: "Orchestrator") -> None:
    """Refuses a wrong schema. A server that is down may come up later, but a file that cannot be opened will not."""
    from orchestrator.client.admin import Admin

    admin = Admin(engine)
    try:
        admin.check_database()
    except Unavailable as error:
        if type(error) is Unavailable and admin.uses_sqlite:
            raise
        log.warning("%s. Waiting for it.", str(error).rstrip("."))
