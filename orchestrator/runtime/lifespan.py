"""What an application opens once in each process that runs tasks, and closes at that process's end."""

import asyncio
import inspect
import logging
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from contextvars import Context
from functools import partial
from typing import Any

from orchestrator.model.errors import DefinitionError
from orchestrator.runtime.threads import Threads

log = logging.getLogger("orchestrator.worker")

CLOSE_SECONDS = 10  # A task that has timed out may still hold what is being closed.

Opener = Callable[
    [], AbstractContextManager[Any] | AbstractAsyncContextManager[Any] | Iterator[Any] | AsyncIterator[Any]
]
OnLoop = Callable[[Coroutine[Any, Any, None]], object]
"""It starts a coroutine on the worker's event loop."""

_NOTHING: Any = object()


def check_lifespan(given: Opener | None) -> Opener | None:
    if given is None:
        return None
    try:
        inspect.signature(given).bind()
    except TypeError:
        raise DefinitionError(
            "lifespan takes a function with no parameters, which opens the resources, yields them and closes them.",
            "lifespan",
        ) from None
    except ValueError:  # A built-in class does not tell its parameters.
        pass
    return given


class Lifespan:
    """One thread or one asyncio task both enters and leaves the block, as many libraries require."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self.opener: Opener | None = None
        self.is_pending = False
        """Whether tasks must wait for `open`."""
        self.remedy = "Give the engine a lifespan, and have the worker load the module that holds that engine."
        self._resources = _NOTHING
        self._lock = threading.Lock()
        self._opened: Future[Any] | None = None
        self._leave: Future[None] = Future()
        self._left: Future[None] = Future()

    def use(self, opener: Opener | None) -> None:
        self.close()
        self.opener, self.is_pending = opener, opener is not None

    def resources(self) -> Any:
        if self._resources is _NOTHING:
            raise DefinitionError(f"There is no current().resources here. {self.remedy}")
        return self._resources

    def open(self, on_loop: OnLoop) -> BaseException | None:
        """Returns the error if it fails, and the next call tries again. Calls that overlap share one try."""
        with self._lock:
            if not self.is_pending:
                return None
            opened = self._opened
            if opened is None:
                opened = self._opened = Future()
                self._leave, self._left = Future(), Future()
                hold = partial(self._hold, on_loop, opened, self._leave, self._left)
                self._threads.start("lifespan", partial(Context().run, hold))
        error = opened.exception()
        with self._lock:
            if self._opened is opened and error is None:
                self._resources, self.is_pending = opened.result(), False
            elif self._opened is opened:
                self._opened = None
        return error

    def _hold(self, on_loop: OnLoop, opened: Future[Any], leave: Future[None], left: Future[None]) -> None:
        try:
            block = self._block()
            if isinstance(block, AbstractAsyncContextManager):
                on_loop(_hold_async(block, opened, leave, left))
                return
            with block as resources:
                opened.set_result(resources)
                leave.result()
        except BaseException as error:
            _failed(error, opened)
        left.set_result(None)

    def _block(self) -> AbstractContextManager[Any] | AbstractAsyncContextManager[Any]:
        assert self.opener
        made = self.opener()
        if inspect.isgenerator(made):
            return contextmanager(lambda: made)()
        if inspect.isasyncgen(made):
            return asynccontextmanager(lambda: made)()
        if isinstance(made, AbstractContextManager | AbstractAsyncContextManager):
            return made
        if inspect.iscoroutine(made):
            made.close()
        raise DefinitionError("The lifespan must yield its resources, and not return them.", "lifespan")

    def close(self) -> None:
        with self._lock:
            opened, self._opened, self._resources = self._opened, None, _NOTHING
            self.is_pending = self.opener is not None
        if opened:
            self._leave.set_result(None)
            if wait([self._left], CLOSE_SECONDS).not_done:
                log.warning("The lifespan has not closed in %d s, and is left as it is.", CLOSE_SECONDS)


async def _hold_async(
    block: AbstractAsyncContextManager[Any], opened: Future[Any], leave: Future[None], left: Future[None]
) -> None:
    try:
        async with block as resources:
            opened.set_result(resources)
            await asyncio.wrap_future(leave)
    except BaseException as error:
        _failed(error, opened)
    left.set_result(None)


def _failed(error: BaseException, opened: Future[Any]) -> None:
    if opened.done():
        log.error("The lifespan has failed.", exc_info=error)
    else:
        opened.set_exception(error)
