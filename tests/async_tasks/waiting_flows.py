"""Tasks for workers in other processes. They wait while the switch of their name is on."""

import asyncio
import time

from orchestrator import Retry, current, seconds, task
from tests.faults.latches import Latches
from tests.support.ledger import Ledger


@task
async def wait_for(switch: str) -> int:
    ledger = Ledger.from_environment()
    ledger.record("began", switch=switch, run=current().run_id)
    while Latches(ledger).switch(switch).exists():
        await asyncio.sleep(0.05)
    return current().attempt


@task(timeout=seconds(0.3), retry=Retry(attempts=1))
def hang() -> None:
    time.sleep(600)


@task(timeout=seconds(0.3), retry=Retry(attempts=1))
async def block_the_loop() -> None:
    Ledger.from_environment().record("blocked")
    time.sleep(600)
