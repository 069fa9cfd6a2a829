"""Tasks that hold the interpreter, fork, and meddle with signals."""

import atexit
import ctypes
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from orchestrator import Node, Retry, Start, current, graph, seconds, task
from tests.support.ledger import Ledger, hold_until, record

ONCE = Retry(attempts=1)


def hold_the_interpreter(latch: str) -> None:
    """Wait for a latch in one C call that keeps the GIL, as a large sort or regular expression does."""
    with (Ledger.from_environment().path.parent / f"{latch}.latch").open() as file:
        shared = 1
        while ctypes.PyDLL(None).flock(file.fileno(), shared):
            pass


@task(retry=ONCE)
def crunch(latch: str) -> int:
    record("crunching", latch=latch, attempt=current().attempt)
    if current().attempt == 1:
        hold_the_interpreter(latch)
    return current().attempt


@graph
def crunching(start: Start, latch: str, timeout: float | None = None) -> Node[int]:
    step = crunch(latch)
    return start.then(step if timeout is None else step.options(timeout=seconds(timeout)))


def _status_of(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _forks() -> list[int]:
    """One child exits, one raises, one returns, and one is terminated at once."""
    statuses = []
    atexit.register(record, "exit hook")
    for way in ("exit", "raise", "return", "terminate"):
        pid = os.fork()
        if pid == 0 and way == "exit":
            sys.exit(3)
        if pid == 0 and way == "raise":
            raise ValueError("This is the child's own error.")
        if pid == 0:
            time.sleep(0 if way == "return" else 600)
            return []
        if way == "terminate":
            os.kill(pid, signal.SIGTERM)
        statuses.append(_status_of(pid))
    atexit.unregister(record)
    return statuses


@task(retry=ONCE)
def fork() -> list[int]:
    return _forks()


@task(retry=ONCE)
async def fork_in_a_coroutine() -> list[int]:
    return _forks()


@task(retry=ONCE)
def use_multiprocessing() -> list[int]:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.apply_async(time.sleep, (600,))  # Leaving the block must terminate this child.
        results = pool.map(abs, [-1, -2])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return [*results, executor.submit(abs, -3).result()]


@graph
def having_children(start: Start) -> Node[list[int]]:
    return start.then(fork()).then(fork_in_a_coroutine()).then(use_multiprocessing())


@task(retry=ONCE)
def meddle() -> list[int]:
    heard = []
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: heard.append(number))
        signal.raise_signal(number)
    signal.alarm(600)
    return heard


@task(retry=ONCE)
def look_for_meddling() -> list[str]:
    left = ["alarm"] if signal.alarm(0) else []
    return left + [n.name for n in (signal.SIGTERM, signal.SIGUSR1) if signal.getsignal(n).__module__ == __name__]


@graph
def meddling(start: Start) -> Node[list[str]]:
    return start.then(meddle()).then(look_for_meddling())


@task(retry=Retry(attempts=2, delay=seconds(0.01)))
def terminate_own_process() -> int:
    if current().attempt == 1:
        signal.raise_signal(signal.SIGTERM)
    return current().attempt


@graph
def terminating_itself(start: Start) -> Node[int]:
    return start.then(terminate_own_process())


@task(retry=ONCE)
def nap() -> int:
    record("napping")
    hold_until("wake up")
    return current().attempt


@graph
def napping(start: Start) -> Node[int]:
    return start.then(nap())


@task(retry=ONCE, transactional=True)
def nap_in_a_transaction() -> str:
    level: str = current().connection.exec_driver_sql("SHOW transaction_isolation").scalar_one()
    record("napping")
    hold_until("wake up")
    return level


@graph
def napping_in_a_transaction(start: Start) -> Node[str]:
    return start.then(nap_in_a_transaction())


@task(retry=ONCE)
async def wait_without_awaiting(name: str) -> int:
    record("waiting", name=name)
    hold_until(name)
    return current().attempt


@graph
def waiting_for(start: Start, name: str) -> Node[int]:
    return start.then(wait_without_awaiting(name))


@task(retry=ONCE, timeout=seconds(0.2))
def hang() -> None:
    hold_until("never")


@graph
def hanging(start: Start) -> None:
    start.then(hang())
