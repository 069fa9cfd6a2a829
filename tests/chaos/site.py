"""The servers and processes of a chaos run or a soak."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator_samples import TIME_SCALE
from tests.faults.cluster import Cluster
from tests.support.processes import Process, Processes
from tests.support.services import Postgres, RabbitMQ, Redis

BROKERS = ("redis", "rabbitmq", "embedded")
READY = {"worker": " is ready.", "beat": " is ready.", "dev": "Press Ctrl-C", "web": "Press Ctrl-C"}


@dataclass
class Member:
    """A process that is started again after each kill."""

    name: str
    launch: Callable[[], Process]
    process: Process = field(init=False)

    @property
    def command(self) -> str:
        return self.name.split()[0]

    def start(self) -> None:
        self.process = self.launch()

    def wait_until_ready(self) -> None:
        self.process.wait_for_output(READY[self.command], 120)


@dataclass
class Site:
    cluster: Cluster
    postgres: Postgres | None
    redis: Redis | None
    rabbitmq: RabbitMQ | None
    members: list[Member] = field(default_factory=list)

    def add(self, name: str, *arguments) -> None:
        command, cluster = name.split()[0], self.cluster
        self.members.append(Member(name, lambda: cluster.processes.orchestrator(command, *arguments, env=cluster.env)))
        self.members[-1].start()


@contextmanager
def running_site(broker: str, lease: float) -> Iterator[Site]:
    """Enter it before importing the samples, which read their time scale and their database from the environment."""
    for name in [name for name in os.environ if name.startswith(("ORCHESTRATOR_", "CELERY_"))]:
        del os.environ[name]
    directory = Path(tempfile.mkdtemp(prefix="orchestrator-chaos-"))
    print(f"Logs are in {directory}, which is kept if anything goes wrong.", flush=True)
    with ExitStack() as stack:
        postgres = redis = rabbitmq = None
        database_url, broker_url = f"sqlite:///{directory}/orchestrator.db", "memory://"
        if broker != "embedded":
            postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
            rabbitmq = stack.enter_context(RabbitMQ()) if broker == "rabbitmq" else None
            database_url, broker_url = postgres.new_database(), (rabbitmq or redis).url
            os.environ["ORCHESTRATOR_BUS_URL"] = redis.url
        os.environ.update({TIME_SCALE: "0.1", "ORCHESTRATOR_DATABASE_URL": database_url})
        from tests.chaos.flows import MODULES

        stack.enter_context(chdir(directory))
        cluster = Cluster(stack.enter_context(Processes(directory)), directory, database_url, broker_url, lease)
        stack.callback(cluster.close)
        site = Site(cluster, postgres, redis, rabbitmq)
        if broker == "embedded":
            site.add("dev", *MODULES, "--port", 0)
        else:
            site.add("worker 1", *MODULES)
            site.add("worker 2", *MODULES)
            site.add("worker prefork", *MODULES, "--pool", "prefork", "--concurrency", 2)
            site.add("beat 1")
            site.add("beat 2")
        for member in site.members:
            member.wait_until_ready()
        yield site
    shutil.rmtree(directory)
