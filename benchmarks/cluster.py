"""A cluster of our own for one measurement: PostgreSQL, a broker, workers and a beat."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import psutil

from orchestrator import Orchestrator
from tests.support.processes import Processes
from tests.support.services import Postgres, RabbitMQ, Redis

MIB = 1024 * 1024


def require(condition: bool, problem: str = "a run gave a wrong result") -> None:
    if not condition:
        raise SystemExit(f"No figure: {problem}.")


class Cluster:
    def __init__(
        self,
        stack: ExitStack,
        module: str,
        workers: Sequence[Sequence[str]] = ((),),
        rabbitmq: bool = False,
        route: Callable[[Processes, str], str] = lambda _, url: url,
        **postgres_settings: str,
    ) -> None:
        """`workers` has each worker's options. `route` gives the URL by which the engine reaches the database."""
        postgres, redis = stack.enter_context(Postgres(**postgres_settings)), stack.enter_context(Redis())
        processes = stack.enter_context(Processes(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        self.database_url = postgres.new_database()
        url = route(processes, self.database_url)
        broker = stack.enter_context(RabbitMQ()).url if rabbitmq else redis.url
        env = {"ORCHESTRATOR_DATABASE_URL": url, "ORCHESTRATOR_BROKER_URL": broker, "ORCHESTRATOR_BUS_URL": redis.url}
        started = [processes.orchestrator("worker", module, *options, env=env) for options in workers]
        beat = processes.orchestrator("beat", env=env)
        for worker in started:
            worker.wait_for_output("The worker is ready.")
        beat.wait_for_output("Beat is ready.")
        parts = {"worker": started[0], "beat": beat, "PostgreSQL": postgres.process, "Redis": redis.process}
        self._parts = {name: psutil.Process(part.pid) for name, part in parts.items()}
        self.engine = stack.enter_context(Orchestrator(database_url=url, broker_url=broker, bus_url=redis.url))

    def worker_mib(self) -> float:
        return self._parts["worker"].memory_info().rss / MIB

    def worker_threads(self) -> int:
        return self._parts["worker"].num_threads()

    def worker_peak_mib(self) -> float:
        status = Path(f"/proc/{self._parts['worker'].pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def cpu_seconds(self) -> dict[str, float]:
        """With each part's child processes, living or ended."""
        return {
            name: sum(sum(one.cpu_times()[:4]) for one in (part, *part.children(recursive=True)))
            for name, part in self._parts.items()
        }
