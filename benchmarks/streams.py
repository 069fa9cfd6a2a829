"""What an emitted event costs, and how soon another process has it: `python -m benchmarks.streams`."""

import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from orchestrator import Orchestrator, current, script, task
from tests.support.processes import Processes
from tests.support.services import Postgres, Redis

EVENTS = 5000
PACED = 300


@task
async def speak(count: int, store: bool, pause: float) -> None:
    for _ in range(count):
        current().emit(time.time(), store=store)
        await asyncio.sleep(pause)


@script
async def speech(count: int, store: bool, pause: float) -> None:
    await speak(count, store, pause)


def heard(engine: Orchestrator, count: int, store: bool, pause: float) -> list[tuple[float, float]]:
    """Return when each event was emitted, and when it was read."""
    run = engine.start(speech(count, store, pause))
    times = [(event.data, time.time()) for event in run.events(types=["progress", "chunk"])]
    assert len(times) == count, f"{len(times)} of {count} events came."
    return times


def main() -> None:
    with Postgres() as postgres, Redis() as redis, tempfile.TemporaryDirectory() as folder:
        database, broker = postgres.new_database(), redis.url
        env = {"ORCHESTRATOR_DATABASE_URL": database, "ORCHESTRATOR_BROKER_URL": broker}
        with (
            Processes(Path(folder)) as processes,
            Orchestrator(speech, database_url=database, broker_url=broker) as engine,
        ):
            processes.orchestrator("worker", "benchmarks.streams", env=env)
            heard(engine, 10, False, 0)
            for name, store in (("stored", True), ("chunks", False)):
                burst = heard(engine, EVENTS, store, 0)
                delays = [1000 * (read - emitted) for emitted, read in heard(engine, PACED, store, 0.01)]
                print(
                    f"{name}: {EVENTS / (burst[-1][1] - burst[0][0]):,.0f} a second from one task. At 100 a second, "
                    f"each is read after {median(delays):.0f} ms (p99 {quantiles(delays, n=100)[-1]:.0f} ms)."
                )


if __name__ == "__main__":
    from benchmarks import streams  # Its workflows must have the name that the worker knows them by.

    streams.main()
