"""Moves an engine's clock."""

from datetime import UTC, datetime

from orchestrator.model.bounds import SECOND

NOON = datetime(2030, 1, 7, 12, 0, 30, tzinfo=UTC)


def jump_to(engine, moment):
    """Nothing runs on the way, as in an outage."""
    clock = engine.runtime.clock
    clock.skew += int(moment.timestamp() * SECOND) - clock.now()


def run_until(engine, moment):
    """An eager engine does all that falls due on the way."""
    runtime = engine.runtime
    runtime.skip_until(lambda: False, moment.timestamp() - runtime.clock.now() / SECOND)


def now(engine):
    return datetime.fromtimestamp(engine.runtime.clock.now() / SECOND, UTC)
