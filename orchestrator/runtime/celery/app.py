"""Our own Celery app, and what we need to know about any app's broker."""

from celery import Celery

from orchestrator.model.errors import SettingsError
from orchestrator.runtime.celery.adapters import memory
from orchestrator.runtime.celery.adapters.connection import VerifiedConnection
from orchestrator.runtime.celery.connections import split_options
from orchestrator.settings import MEMORY, Settings

DEFAULT_CONCURRENCY = 16


def make_app(settings: Settings) -> Celery:
    app = Celery("orchestrator", set_as_current=False, fixups=[])
    in_memory = settings.broker_url.startswith(MEMORY)
    if in_memory:  # kombu warns of a URL with no host.
        url, options = MEMORY + "localhost", {memory.OPTION: memory.MemoryQueues()}
    else:
        url, options = split_options(settings.broker_url)
    app.conf.update(
        broker_url=url,
        # These two win over CELERY_BROKER_URL, which may be meant for another app in this process.
        broker_read_url=url,
        broker_write_url=url,
        broker_transport=memory.PATH if in_memory else None,
        broker_transport_options={
            "global_keyprefix": f"{settings.namespace}:",
            "socket_keepalive": True,
            # The reaper sends lost messages again, so kombu need not record each one that is unacknowledged.
            "ack_emulation": False,
            **options,
        },
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        accept_content=["json"],
        task_ignore_result=True,
        task_default_queue="default",
        worker_pool="threads",
        worker_concurrency=DEFAULT_CONCURRENCY,
        worker_prefetch_multiplier=1,
        worker_timer_precision=0.01,
        worker_enable_remote_control=not in_memory,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        beat_scheduler="celery.beat:Scheduler",  # The default scheduler writes a file.
        beat_max_loop_interval=1,
    )
    app.amqp.Connection = VerifiedConnection
    return app


def broker_url_of(app: Celery) -> str:
    """Return the app's broker as one text, to show and to tell its kind by.

    Connections are made from the app itself.
    """
    given = app.conf.broker_write_url or ""
    url = given if isinstance(given, str) else ";".join(given)
    return url if "://" in url else f"{app.conf.broker_transport or 'amqp'}://{url}"


def is_memory(app: Celery) -> bool:
    return broker_url_of(app).startswith(MEMORY)


def require_shared(app: Celery, what: str) -> None:
    if is_memory(app):
        raise SettingsError(
            f"A separate {what} needs a broker that processes can share, but the broker is memory://. Set "
            "ORCHESTRATOR_BROKER_URL to redis://... or amqp://..., or run everything with `orchestrator dev`."
        )
