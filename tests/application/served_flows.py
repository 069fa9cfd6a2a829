import asyncio
import os

from orchestrator import Steps, current, script, task
from tests.application.shop import tenant


@task
def plain() -> str:
    assert current().resources["process"] == os.getpid()
    return tenant.get()


@task
async def awaited() -> str:
    assert current().resources["loop"] is asyncio.get_running_loop()
    return tenant.get()


@script
def both() -> Steps[list[str]]:
    return [(yield from plain()), (yield from awaited())]
