"""The systems that are compared.

Each module has `served(stack, processes)`, and `embedded(stack, processes)` if it can run on SQLite in
the caller's process. Both start what they need, leave its clean-up on the stack, and return a `Client`.
"""

import os
import shutil
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from tests.support.services import MissingProgram

OURS = "ours"
AIO = "aio"
POOLED = "pooled"
PEERS = Path(__file__).parents[1] / ".peers"


@dataclass(frozen=True)
class System:
    name: str
    title: str
    module: str
    setup: str
    packages: tuple[str, ...]
    program: str | None = None
    lacks: tuple[str, ...] = ()

    def check_installed(self) -> None:
        try:
            self.describe()
        except PackageNotFoundError as error:
            raise MissingProgram(f"{error.name} is not installed: run `make bench-peers`") from None
        if self.program:
            peer_program(self.program)

    def describe(self) -> str:
        versions = ", ".join(f"{package} {version(package)}" for package in self.packages)
        return f"{self.setup} ({versions})"


def peer_program(name: str) -> str:
    places = [PEERS / "restate/node_modules/.bin", PEERS / "temporal/bin", os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(map(str, places)))
    if found is None:
        raise MissingProgram(f"{name} is not installed: run `make bench-peers`")
    return found


SYSTEMS = {
    system.name: system
    for system in [
        System(
            OURS,
            "orchestrator",
            "benchmarks.systems.ours",
            "default settings, a separate worker and beat, PostgreSQL and Redis",
            packages=("durable-orchestrator",),
        ),
        System(
            AIO,
            "orchestrator, asyncio",
            "benchmarks.systems.ours_aio",
            "the same, called through engine.aio and not from threads",
            packages=("durable-orchestrator", "uvloop"),
        ),
        System(
            "scripts",
            "orchestrator, async scripts",
            "benchmarks.systems.ours_scripts",
            "the same, with each workflow an `async def` script and not a graph",
            packages=("durable-orchestrator", "uvloop"),
        ),
        System(
            POOLED,
            "orchestrator, pooled",
            "benchmarks.systems.ours_pooled",
            "the same, through PgBouncer in transaction mode",
            packages=("durable-orchestrator",),
            lacks=("embedded",),
        ),
        System(
            "restate",
            "Restate",
            "benchmarks.systems.restate",
            "one partition, workflows served over HTTP/2 and called over HTTP",
            packages=("restate-sdk", "granian", "aiohttp", "uvloop"),
            program="restate-server",
            lacks=("embedded",),
        ),
        System(
            "dbos",
            "DBOS",
            "benchmarks.systems.dbos",
            "called in the client's process with no queue, PostgreSQL",
            packages=("dbos",),
            lacks=("waiting",),
        ),
        System(
            "celery",
            "Celery canvas",
            "benchmarks.systems.celery_canvas",
            "not durable: chains and chords with Redis as broker and result store",
            packages=("celery",),
            lacks=("waiting", "signal", "embedded"),
        ),
        System(
            "temporal",
            "Temporal dev server",
            "benchmarks.systems.temporal",
            "a development server on SQLite; eager starts; local activities, not committed one by one",
            packages=("temporalio", "uvloop"),
            program="temporal",
            lacks=("waiting", "embedded"),
        ),
    ]
}
