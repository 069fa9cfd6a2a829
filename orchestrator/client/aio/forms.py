"""Makes the awaitable form of a blocking verb, with the same parameters and docstring."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, closing
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from orchestrator.authoring.references.pending import mistake
from orchestrator.authoring.scripts.context import in_script
from orchestrator.bridge import Bridge
from orchestrator.client.core import EngineCore

P = ParamSpec("P")
T = TypeVar("T")

Verb = Callable[Concatenate[Any, P], T]
AsyncVerb = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]

_END: Any = object()


class AsyncForm:
    """Stands for a blocking object. Verbs are looked up by name, so that a subclass's own are the ones that run."""

    __slots__ = ("_engine",)
    _engine: EngineCore

    @property
    def sync(self) -> Any:
        raise NotImplementedError

    @property
    def _bridge(self) -> Bridge:
        if in_script():
            raise mistake(
                "A script cannot use engine.aio, because each replay would repeat the call. Await the workflow's call "
                "itself, or signal.send(...). Anything else belongs in a @task or a side_effect()."
            )
        return self._engine.runtime.threads.bridge

    def _adapt(self, result: Any) -> Any:
        """Give any handle in a verb's result its awaitable form."""
        raise NotImplementedError


def on_loop(verb: Verb[P, T]) -> AsyncVerb[P, T]:
    """For a verb that commits or waits. It holds no thread, and all its other I/O must be marked `@blocking`."""

    @wraps(verb)
    async def awaited(self: AsyncForm, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._adapt(await self._bridge.run(getattr(self.sync, verb.__name__), *args, **kwargs))

    return awaited


def on_thread(verb: Verb[P, T]) -> AsyncVerb[P, T]:
    """For a verb that reads or writes the database itself. It has a helper thread until it returns."""

    @wraps(verb)
    async def awaited(self: AsyncForm, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._adapt(await self._bridge.on_thread(partial(getattr(self.sync, verb.__name__), *args, **kwargs)))

    return awaited


class AsyncStream(Generic[T]):
    """An async iterator. Awaiting it is optional, and raises any refusal then, and not at the first item."""

    def __init__(self, bridge: Bridge, open: Callable[[], Generator[T, None, None]]) -> None:
        self._bridge, self._open = bridge, open
        self._items: AsyncGenerator[T, None] | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._opened().__await__()
        return self

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        return await anext(await self._opened())

    async def aclose(self) -> None:
        if self._items:
            await self._items.aclose()

    async def _opened(self) -> AsyncGenerator[T, None]:
        self._items = self._items or _each(self._bridge, await self._bridge.run(self._open))
        return self._items


async def _each(bridge: Bridge, items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    with closing(items):
        while (item := await bridge.run(next, items, _END)) is not _END:
            yield item


def streamed(verb: Verb[P, Generator[T, None, None]]) -> Verb[P, AsyncStream[T]]:
    """For a verb that returns a generator. It runs as with `on_loop`."""

    @wraps(verb)
    def stream(self: AsyncForm, /, *args: P.args, **kwargs: P.kwargs) -> AsyncStream[T]:
        return AsyncStream(self._bridge, partial(getattr(self.sync, verb.__name__), *args, **kwargs))

    return stream


@asynccontextmanager
async def entered_on_thread(make: Callable[[], AbstractContextManager[None]]) -> AsyncIterator[None]:
    """Whenever a cancel comes, a block that was entered is also left."""
    stack = ExitStack()
    try:
        await to_the_end(lambda: stack.enter_context(make()))
        yield
    finally:
        await to_the_end(stack.close)


async def to_the_end(function: Callable[[], object]) -> None:
    """Call it on a thread. A cancel is put off until the call has returned."""
    call = asyncio.get_running_loop().run_in_executor(None, function)
    canceled: asyncio.CancelledError | None = None
    while not call.done():
        try:
            await asyncio.wait([call])
        except asyncio.CancelledError as error:
            canceled = error
    call.result()
    if canceled:
        raise canceled
