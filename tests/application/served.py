"""An application whose module holds only its engine. Its lifespan notes each opening and closing."""

import asyncio
import os
from contextlib import asynccontextmanager

from orchestrator import Orchestrator
from tests.application import served_flows
from tests.application.shop import Tenants
from tests.support.ledger import record


@asynccontextmanager
async def lifespan():
    record("opened", process=os.getpid())
    yield {"process": os.getpid(), "loop": asyncio.get_running_loop()}
    await asyncio.sleep(0)
    record("closed", process=os.getpid())


engine = Orchestrator(served_flows, middleware=[Tenants()], lifespan=lifespan)
