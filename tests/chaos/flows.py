"""All that the workers of a chaos run load: the samples, the unruly handlers, and the workflows below."""

import asyncio
import faulthandler
import os
import signal
import sys
import time

from sqlalchemy import Column, Integer, MetaData, Table, insert

from orchestrator import (
    Limit,
    Node,
    Signal,
    Start,
    Steps,
    all_of,
    current,
    each,
    graph,
    script,
    seconds,
    side_effect,
    sleep,
    task,
)
from orchestrator_samples import storage
from orchestrator_samples.bank import transfers
from orchestrator_samples.orders import consignment, email, order, payment
from tests.chaos import parcels, unruly
from tests.chaos.noting import note_handlers
from tests.chaos.site import SAMPLES_URL

DUMP_STACKS = signal.SIGURG
"""A process that has not loaded this module ignores this signal."""

WIDTH = 6
WORK_SECONDS = 0.03  # A step takes this long, so that a kill finds work in flight.

added = Signal("added", int)
bookings = Table("chaos_bookings", MetaData(), Column("n", Integer, nullable=False))


@task
def square(n: int) -> int:
    time.sleep(WORK_SECONDS)
    return n * n


@task
async def square_on_the_loop(n: int) -> int:
    await asyncio.sleep(10 * WORK_SECONDS)
    return n * n


@task
def total(numbers: list[int]) -> int:
    return sum(numbers)


@graph(id="chain-{n}")
def two_steps(start: Start, n: int) -> Node[int]:
    first = start.then(total([n]))
    return first.then(total([first.out]))


@graph(id="map-{n}")
def squares(start: Start, n: int) -> Node[int]:
    mapped = start.then(each(range(n, n + WIDTH), square_on_the_loop if n % 2 else square, limit=3))
    return mapped.then(total(mapped.out))


@script(id="script-{n}")
def adder(n: int) -> Steps[int]:
    first = yield from added.wait()
    squared = yield from square(first)
    yield from sleep(seconds(0.5))
    second = yield from added.wait()
    doubled = yield from side_effect(lambda: 2 * second)
    return (yield from total([squared, doubled]))


@task(transactional=True, retry=unruly.AGAIN)
def book(n: int) -> int:
    current().connection.execute(insert(bookings).values(n=n))
    return n


@task(transactional=True, retry=unruly.AGAIN)
async def book_on_the_loop(n: int) -> int:
    await current().async_connection.execute(insert(bookings).values(n=n))
    return n


@graph(id="booking-{n}")
def booking(start: Start, n: int) -> Node[int]:
    return start.then((book_on_the_loop if n % 2 else book)(n))


@graph(id="limited-{n}", limit=Limit(40))
def limited(start: Start, n: int) -> Node[int]:
    return start.then(square(n))


@task
def dawdle(n: int) -> int:
    time.sleep(1)
    return n


@graph(id="locked-{n}")
def locked(start: Start, n: int) -> Node[int]:
    """A caller signals it and leaves the transaction open, while its step ends and its timer falls due."""
    step = start.then(dawdle(n))
    return all_of(step, start.then(sleep(seconds(1))), start.then(added.wait())).then(total([step.out]))


_MODULES = [sys.modules[__name__], parcels, unruly, transfers, order, email, payment, consignment]
MODULES = [module.__name__ for module in _MODULES]

note_handlers(*_MODULES)
faulthandler.register(DUMP_STACKS)
if SAMPLES_URL in os.environ:
    # The pretend banks have plain connections, which would not survive a pooler or a silence. They are not on trial.
    storage._engine = lambda _url, engine=storage._engine: engine(os.environ[SAMPLES_URL])
