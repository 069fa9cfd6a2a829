"""Calls the handler of a task or a side effect, and turns whatever happens into an outcome."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from types import CoroutineType
from typing import Any

from orchestrator.authoring.payloads.codec import Codec
from orchestrator.authoring.steps import Origin, check_all_used, origins
from orchestrator.model.commands import Outcome, Verdict
from orchestrator.model.errors import Invalid
from orchestrator.model.failure import Failure
from orchestrator.runtime.chain import Chain
from orchestrator.runtime.observability.workflow_log import Raised
from orchestrator.runtime.threads import Threads
from orchestrator.runtime.worker import outcomes
from orchestrator.runtime.worker.async_context import Ending
from orchestrator.runtime.worker.context import Context, running_attempt
from orchestrator.runtime.worker.event_loop import EventLoop, NotBegun
from orchestrator.runtime.worker.forks import Forks, end_child
from orchestrator.runtime.worker.host import Host

_NEVER_RUN = (
    "never runs, because a task cannot run steps. Call the plain function with .fn(...), start a workflow with "
    "current().start_child(...), or place the step in the workflow."
)


class Handlers:
    def __init__(self, chain: Chain, threads: Threads, host: Host) -> None:
        self._chain, self._host = chain, host
        self._forks = Forks(host.owns_process)
        self.event_loop = EventLoop(threads, self._forks)

    def outcome(self, context: Context, call: Callable[[], Any], result: Codec) -> Outcome:
        """The caller has entered the attempt's own `contextvars` context, so nothing that is set here is reset."""
        if context.canceled:  # It was given up while it waited for a thread, a connection or a replay.
            return outcomes.RELEASED
        made: list[Origin] = []
        running_attempt.set(context)
        origins.set(made)
        try:
            value = self._chain.attempt(context, partial(self._to_its_end, call))
        except NotBegun:
            return outcomes.RELEASED
        except BaseException as error:
            return self.raised(context, error)
        return self.returned(context, value, result, made)

    async def ending(self, context: Context, call: Callable[[], Awaitable[Any]], result: Codec) -> Ending:
        """This is `outcome` for an async task. It runs on the event loop, in the attempt's own context."""
        made: list[Origin] = []
        running_attempt.set(context)
        origins.set(made)
        try:
            value = await self._chain.attempt_async(context, call)
        except BaseException as error:
            if self._forks.in_child:
                end_child(error)
            return partial(self.raised, context, error)
        return partial(self.returned, context, value, result, made)

    def raised(self, context: Context, error: BaseException) -> Outcome:
        if self._host.lets_through(error):
            raise error
        if context.chunk_count:
            context.send_chunks()
        if context.transaction:
            context.transaction.error = error
        if context.canceled and not context.given_up and isinstance(error, asyncio.CancelledError):
            return outcomes.INTERRUPTED  # Its run was canceled, which is no failure of the task.
        return outcomes.handed_out(context) if outcomes.hands_out(error) else outcomes.of_error(error)

    def returned(self, context: Context, value: object, result: Codec, made: list[Origin]) -> Outcome:
        if context.chunk_count:
            context.send_chunks()
        try:
            if made:
                check_all_used(made, _NEVER_RUN)
            output = result.dump(value, f"result of {context.claim.action}")
        except BaseException as error:  # A user's validator or serializer may raise anything.
            if self._host.lets_through(error):
                raise
            failure = Failure(type(error).__name__, str(error)) if isinstance(error, Invalid) else Failure.of(error)
            return Outcome(Verdict.UNSTORABLE, failure=failure, raised=Raised.here(error))
        return Outcome(Verdict.SUCCEEDED, output, None, context.effects, context.messages, tags=context.retags)

    def _to_its_end(self, call: Callable[[], Any], context: Context) -> Any:
        forks = self._forks
        try:
            value = call()
        except BaseException as error:
            if forks.in_child:
                end_child(error)
            raise
        finally:
            if forks.guards_signals:
                forks.restore_signals()
        if forks.in_child:
            end_child(None)
        return self.event_loop.run(context, value) if isinstance(value, CoroutineType) else value

    def close(self) -> None:
        self.event_loop.close()
