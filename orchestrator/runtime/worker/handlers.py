"""Calls a task's handler, and turns whatever happens into an outcome."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from inspect import iscoroutine
from typing import Any

from orchestrator.authoring.payloads.codec import Codec
from orchestrator.authoring.steps import Origin, check_all_used, origins
from orchestrator.coordinator.attempts import timed_out
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Outcome, Verdict
from orchestrator.model.errors import Fail, Invalid, Skip
from orchestrator.model.failure import Failure
from orchestrator.runtime.observability import tracing
from orchestrator.runtime.worker.context import Context, running_attempt

Intercept = Callable[[Context, Callable[[], Any]], Any]
"""Wraps each call of a handler. It gets the call, and returns or raises in its place."""

_NEVER_RUN = (
    "never runs, because a task cannot run steps. Call the plain function with .fn(...), start a workflow with "
    "current().start_child(...), or place the step in the workflow."
)


class Handlers:
    def __init__(self) -> None:
        self.intercept: Intercept | None = None
        self.abandoned: set[threading.Thread] = set()
        self.alarm: Callable[[float | None], None] | None = None
        """Armed with each timeout, and then disarmed, in a process that is killed to enforce it."""
        self.stragglers: dict[Context, Future[Outcome]] = {}
        """What the attempts that have timed out will come to, for the worker to take."""
        self._loop: asyncio.AbstractEventLoop | None = None
        self._cancels: dict[Context, Callable[[], object]] = {}
        self._lock = threading.Lock()

    def within_timeout(self, context: Context, run: Callable[[], Outcome]) -> Outcome:
        """A thread cannot be killed, so an attempt with a timeout gets one that can be left behind."""
        timeout = context.claim.timeout
        if timeout is None:
            return run()
        outcome: Future[Outcome] = Future()

        def attempt() -> None:
            try:
                outcome.set_result(run())
            except BaseException as error:
                outcome.set_exception(error)
            self.abandoned.discard(thread)

        thread = threading.Thread(target=contextvars.copy_context().run, args=(attempt,), daemon=True)
        alarm = self.alarm or (lambda seconds: None)
        alarm(timeout / SECOND)
        thread.start()
        thread.join(min(timeout / SECOND, threading.TIMEOUT_MAX))
        alarm(None)
        if outcome.done():
            return outcome.result()
        self.abandoned.add(thread)
        self.interrupt(context)
        thread.join(0.05)  # enough for a coroutine to be canceled
        if outcome.done():
            self.abandoned.discard(thread)
        if self.alarm is None or outcome.done():
            self.stragglers[context] = outcome
        return Outcome(Verdict.ERRED, failure=timed_out(timeout))

    def interrupt(self, context: Context) -> None:
        """The attempt's result would be refused."""
        context.canceled = context.refused = True
        if cancel := self._cancels.get(context):
            cancel()

    def outcome(self, context: Context, call: Callable[[], Any], result: Codec) -> Outcome:
        made: list[Origin] = []
        token, watched = running_attempt.set(context), origins.set(made)
        try:
            with tracing.attempt(context.claim):
                if self.intercept:
                    value = self.intercept(context, lambda: self._finished(context, call()))
                else:
                    value = self._finished(context, call())
        except Skip:
            return Outcome(Verdict.SKIPPED)
        except Fail as error:
            return Outcome(Verdict.FAILED, failure=Failure.of(error))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return Outcome(Verdict.ERRED, failure=Failure.of(error))
        finally:
            running_attempt.reset(token)
            origins.reset(watched)
        try:
            check_all_used(made, _NEVER_RUN)
            output = result.dump(value, f"result of {context.claim.action}")
        except Exception as error:  # a user's validator or serializer may raise anything
            failure = Failure(type(error).__name__, str(error)) if isinstance(error, Invalid) else Failure.of(error)
            return Outcome(Verdict.UNSTORABLE, failure=failure)
        return Outcome(Verdict.SUCCEEDED, output, None, context.effects, context.messages)

    def _finished(self, context: Context, value: Any) -> Any:
        if not iscoroutine(value):
            return value
        try:
            return asyncio.run_coroutine_threadsafe(self._awaited(context, value), self._event_loop()).result()
        finally:
            self._cancels.pop(context, None)

    async def _awaited(self, context: Context, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """A cancel goes to the task and not to its future, so that the attempt ends only after its clean-up."""
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task
        self._cancels[context] = lambda: loop.call_soon_threadsafe(task.cancel)
        if context.refused:  # It was given up while it waited for the loop, so it must not begin.
            coroutine.close()
            raise asyncio.CancelledError
        return await _contained(coroutine)

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """One for the process, so that handlers can share async clients and pools."""
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=(self._loop,), name="orchestrator-async", daemon=True).start()
            return self._loop

    def close(self) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)


async def _contained(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except SystemExit as error:  # it would stop the loop that every async task shares
        raise RuntimeError(f"The handler called exit({error.code!r}).") from error


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()
