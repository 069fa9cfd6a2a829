"""`orchestrator flower`."""

import signal
from contextlib import suppress

import click

from orchestrator.cli.banner import print_banner
from orchestrator.cli.options import log_level_option
from orchestrator.cli.startup import cluster_engine
from orchestrator.model.errors import SettingsError

LOOPBACK = "127.0.0.1"


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=5555, show_default=True, help="The port to serve on.")
@log_level_option
def flower(port: int, log_level: str) -> None:
    """Serve Flower, which shows the Celery workers and their messages.

    It listens on loopback only, because it can stop workers. Flower's own FLOWER_* variables apply.
    """
    from flower.app import Flower  # type: ignore[import-untyped]
    from flower.command import apply_env_options, extract_settings  # type: ignore[import-untyped]
    from flower.urls import settings  # type: ignore[import-untyped]
    from tornado.options import options

    engine = cluster_engine("Flower", None, log_level)
    apply_env_options()
    options.address, options.port = LOOPBACK, port
    extract_settings()
    monitor = Flower(capp=engine.celery, options=options, **settings)
    try:
        port = monitor.start_http_server()
    except OSError as error:
        raise SettingsError(f"Flower cannot use port {port}: {error.strerror}. Choose one with --port.") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        print_banner(engine, "flower", {"URL": f"http://{LOOPBACK}:{port}"})
        monitor.start()
    monitor.stop()
