"""Handlers that would harm a careless worker. Each one returns `n` in the end."""

import asyncio
import ctypes
import multiprocessing
import os
import sys
import time
from contextvars import ContextVar

from orchestrator import Node, Retry, Start, current, graph, seconds, task

AGAIN = Retry(attempts=10, delay=seconds(0.05), max_delay=seconds(0.5))
LEAKED = -1

_tenant: ContextVar[int] = ContextVar("tenant")


class Abort(BaseException):
    pass


def _at_first(action, *arguments):
    if current().attempt == 1:
        action(*arguments)


def _raise(error):
    raise error


@task(retry=AGAIN)
def raise_base_exception(n: int) -> int:
    _at_first(_raise, (Abort, KeyboardInterrupt, SystemExit, GeneratorExit, Abort)[n % 5])
    return n


@task(retry=AGAIN)
async def raise_in_a_coroutine(n: int) -> int:
    await asyncio.sleep(0)
    _at_first(_raise, (Abort, KeyboardInterrupt, SystemExit, GeneratorExit, Abort)[n % 5])
    return n


@task(retry=AGAIN)
async def exit_under_gather(n: int) -> int:
    async def leave():
        _at_first(sys.exit, 3)

    await asyncio.gather(asyncio.sleep(0), leave())
    return n


@task
def set_context(n: int) -> int:
    found = _tenant.get(None)
    _tenant.set(n)
    return n if found is None else LEAKED


@task
async def set_context_in_a_coroutine(n: int) -> int:
    found = _tenant.get(None)
    _tenant.set(n)
    await asyncio.sleep(0.05)  # Other coroutines misbehave on the same loop meanwhile.
    return n if found is None and _tenant.get() == n else LEAKED


@task(retry=AGAIN, timeout=seconds(2))
def overrun(n: int) -> int:
    _at_first(time.sleep, 2.5)
    return n


@task
def fork_and_exit(n: int) -> int:
    if (child := os.fork()) == 0:
        sys.exit(0)
    os.waitpid(child, 0)
    return n


@task
def use_a_pool(n: int) -> int:
    with multiprocessing.get_context("fork").Pool(2) as pool:  # Leaving the block sends its children SIGTERM.
        return sum(pool.map(abs, [n, 0]))


@task
def hold_the_interpreter(n: int, length: int) -> int:
    """One C call that keeps the GIL, as a large sort or a regular expression does, but without using the CPU."""
    ctypes.PyDLL(None).sleep(length)
    return n


_CHEAP = [raise_base_exception, raise_in_a_coroutine, exit_under_gather, set_context, set_context_in_a_coroutine]
_COSTLY = [fork_and_exit, use_a_pool, overrun]
HANDLERS = [*_COSTLY, *_CHEAP * 8]
"""The runs take these in rotation. Its length shares no factor with 5, so each meets every exception."""


@graph(id="unruly-{n}")
def misbehave(start: Start, n: int) -> Node[int]:
    return start.then(HANDLERS[n % len(HANDLERS)](n))


@graph(id="hog-{n}")
def hog(start: Start, n: int, length: int) -> Node[int]:
    return start.then(hold_the_interpreter(n, length))
