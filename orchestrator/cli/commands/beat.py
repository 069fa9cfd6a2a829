"""`orchestrator beat`."""

import click

from orchestrator.cli.banner import log, print_banner
from orchestrator.cli.options import log_level_option
from orchestrator.cli.startup import check_database, cluster_engine


@click.command()
@log_level_option
def beat(log_level: str) -> None:
    """Run Celery beat with the reaper, the schedules and retention.

    It needs no workflow code. A cluster needs one, and a second does no harm.
    """
    from celery import signals

    def ready(**_: object) -> None:
        log.info("Beat is ready.")

    engine = cluster_engine("beat", None, log_level)
    check_database(engine)
    print_banner(engine, "beat", {"Lease": f"{engine.settings.lease_seconds:g} s"}, ["orchestrator status"])
    signals.beat_init.connect(ready)
    # On SIGINT and SIGTERM it raises SystemExit, and the reaper signs off in an exit handler.
    engine.celery.Beat(quiet=True, socket_timeout=0).run()
