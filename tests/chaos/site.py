"""The servers and processes of a chaos run or a soak."""

import base64
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Engine, NullPool, create_engine

from orchestrator_samples import TIME_SCALE
from tests.faults.cluster import Cluster
from tests.support.object_store import ObjectStore
from tests.support.processes import Process, Processes
from tests.support.proxy import Proxy
from tests.support.services import PgBouncer, Postgres, RabbitMQ, Redis, Service

BROKERS = ("redis", "rabbitmq", "embedded")
READY = {"worker": " is ready.", "beat": " is ready.", "dev": "Press Ctrl-C", "web": "Press Ctrl-C"}
SAMPLES_URL = "TEST_SAMPLES_DATABASE_URL"


@dataclass
class Member:
    """A process that is started again after each kill."""

    name: str
    launch: Callable[[], Process]
    is_proxied: bool = False
    lives: list[Process] = field(default_factory=list)

    @property
    def command(self) -> str:
        return self.name.split()[0]

    @property
    def process(self) -> Process:
        return self.lives[-1]

    def start(self) -> None:
        self.lives.append(self.launch())

    def wait_until_ready(self) -> None:
        self.process.wait_for_output(READY[self.command], 120)


@dataclass
class Site:
    directory: Path
    direct_url: str
    """The database, with no pooler or proxy on the way."""
    postgres: Postgres | None = None
    pooler: PgBouncer | None = None
    proxy: Proxy | None = None
    redis: Redis | None = None
    rabbitmq: RabbitMQ | None = None
    object_store: ObjectStore | None = None
    payload_url: str = ""
    keys: tuple[bytes, ...] = ()
    members: list[Member] = field(default_factory=list)
    cluster: Cluster = field(init=False)

    @property
    def workers(self) -> list[Member]:
        return [member for member in self.members if member.command in ("worker", "dev")]

    @property
    def servers(self) -> list[Service]:
        return [
            server for server in (self.postgres, self.pooler, self.redis, self.rabbitmq, self.object_store) if server
        ]

    def add(self, name: str, *arguments, proxied: bool = False) -> None:
        command, processes = name.split()[0], self.cluster.processes
        env = {**self.cluster.env, **({"ORCHESTRATOR_DATABASE_URL": self.proxy.url} if proxied else {})}
        self.members.append(Member(name, lambda: processes.orchestrator(command, *arguments, env=env), proxied))
        self.members[-1].start()

    def application(self) -> Engine:
        """The connections of an application that shares the engine's database, and its pooler if there is one."""
        url = self.cluster.database_url.replace("postgresql:", "postgresql+psycopg:")
        return create_engine(url, poolclass=NullPool, connect_args={"prepare_threshold": None} if self.postgres else {})


@contextmanager
def running_site(
    broker: str, lease: float, pooled: bool = False, proxied: bool = False, sealed: bool = False
) -> Iterator[Site]:
    """Enter it before importing the samples, which read their time scale and their database from the environment.

    With `pooled`, every process goes through PgBouncer. With `proxied`, a worker and a beat also go through a proxy.
    With `sealed`, payloads are encrypted, and the large ones go to an object store.
    """
    for name in [name for name in os.environ if name.startswith(("ORCHESTRATOR_", "CELERY_", "AWS_"))]:
        del os.environ[name]
    directory = Path(tempfile.mkdtemp(prefix="orchestrator-chaos-"))
    print(f"Logs are in {directory}, which is kept if anything goes wrong.", flush=True)
    with ExitStack() as stack:
        site = Site(directory, f"sqlite:///{directory}/orchestrator.db")
        database_url, broker_url = site.direct_url, "memory://"
        if broker != "embedded":
            database_url, broker_url = _start_servers(site, stack, broker, pooled, proxied)
        if sealed:
            _seal(site, stack)
        os.environ.update({TIME_SCALE: "0.1", "ORCHESTRATOR_DATABASE_URL": database_url})
        from tests.chaos.flows import MODULES, bookings

        stack.enter_context(chdir(directory))
        site.cluster = Cluster(stack.enter_context(Processes(directory)), directory, database_url, broker_url, lease)
        stack.callback(site.cluster.close)
        bookings.create(site.application())
        if broker == "embedded":
            site.add("dev", *MODULES, "--port", 0)
        else:
            site.add("worker 1", *MODULES, proxied=proxied)
            site.add("worker 2", *MODULES)
            site.add("worker prefork", *MODULES, "--pool", "prefork", "--concurrency", 2)
            site.add("beat 1", proxied=proxied)
            site.add("beat 2")
        for member in site.members:
            member.wait_until_ready()
        yield site
    shutil.rmtree(directory)


def _seal(site: Site, stack: ExitStack) -> None:
    site.object_store = stack.enter_context(ObjectStore())
    site.payload_url, site.keys = site.object_store.new_folder(), (os.urandom(32),)
    key = base64.urlsafe_b64encode(site.keys[0]).decode()
    os.environ.update(
        site.object_store.env, ORCHESTRATOR_PAYLOAD_URL=site.payload_url, ORCHESTRATOR_ENCRYPTION_KEYS=key
    )


def _start_servers(site: Site, stack: ExitStack, broker: str, pooled: bool, proxied: bool) -> tuple[str, str]:
    """Returns the URLs of the database and of the broker."""
    site.postgres, site.redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
    database_url = site.direct_url = site.postgres.new_database()
    if pooled:
        site.pooler = stack.enter_context(PgBouncer(site.postgres))
        database_url = site.pooler.url_for(database_url)
    if proxied:
        site.proxy = stack.enter_context(Proxy(database_url))
    if broker == "rabbitmq":
        site.rabbitmq = stack.enter_context(RabbitMQ())
    os.environ.update({"ORCHESTRATOR_BUS_URL": site.redis.url, SAMPLES_URL: site.postgres.new_database()})
    return database_url, (site.rabbitmq or site.redis).url
