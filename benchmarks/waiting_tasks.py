"""Many async tasks that wait at once on one worker: python -m benchmarks.waiting_tasks"""

import asyncio
import threading
import time
from contextlib import ExitStack

import click

from benchmarks.cluster import Cluster, require
from orchestrator import Status, current, seconds, task
from tests.support.waiting import eventually

PATIENCE = 120

released = asyncio.Event()
waiting: set[int] = set()


@task
async def wait_for_release(number: int) -> list[int]:
    waiting.add(number)
    try:
        await released.wait()
    finally:
        waiting.discard(number)
    return [number, current().attempt]


@task
async def count_waiting() -> int:
    return len(waiting)


@task
async def release() -> None:
    released.set()


@task
def name_threads() -> list[str]:
    return sorted(thread.name for thread in threading.enumerate())


@click.command()
@click.option("--tasks", type=click.IntRange(2), default=10_000, show_default=True)
@click.option("--hold", type=click.FloatRange(1), default=20, show_default=True, help="Seconds. A lease lasts 15.")
@click.option("--names", is_flag=True, help="List the worker's threads.")
def main(tasks: int, hold: float, names: bool) -> None:
    """Each task is a run of its own. The worker has default settings, but for room for them all."""
    with ExitStack() as stack:
        cluster = Cluster(stack, "benchmarks.waiting_tasks", [("--async-concurrency", str(tasks + 1))])
        engine, patience = cluster.engine, seconds(PATIENCE)
        most_threads = 0

        def all_wait() -> bool:
            nonlocal most_threads
            most_threads = max(most_threads, cluster.worker_threads())
            return engine.start(count_waiting()).result(patience) == tasks

        began = time.perf_counter()
        doomed, *runs = engine.start_many(wait_for_release(number) for number in range(tasks))
        eventually(all_wait, PATIENCE)
        click.echo(f"{tasks:,} tasks were waiting {time.perf_counter() - began:.1f} s after the first start.")

        began, used = time.perf_counter(), cluster.cpu_seconds()["worker"]
        while time.perf_counter() - began < hold:
            time.sleep(0.5)
            require(all_wait(), "a task stopped waiting")
        share = (cluster.cpu_seconds()["worker"] - used) / (time.perf_counter() - began)
        click.echo(f"Keeping them for {hold:g} s took {share:.0%} of a core.")
        if names:
            click.echo("\n".join(engine.start(name_threads()).result(patience)))

        began = time.perf_counter()
        doomed.cancel()
        require(doomed.wait(patience).status is Status.CANCELED)
        click.echo(f"A cancel ended one of them in {time.perf_counter() - began:.2f} s.")

        began = time.perf_counter()
        engine.start(release())
        require(all(run.result(patience) == [number, 1] for number, run in enumerate(runs, start=1)))
        click.echo(f"The others had all given their results {time.perf_counter() - began:.1f} s after their release.")
        most_threads = max(most_threads, cluster.worker_threads())
        click.echo(f"The worker had at most {most_threads} threads and {cluster.worker_peak_mib():.0f} MiB.")


if __name__ == "__main__":
    from benchmarks import waiting_tasks  # The worker knows the tasks by this module's name.

    waiting_tasks.main()
