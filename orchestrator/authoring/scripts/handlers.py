"""Calls a script's handler for a signal or an update, and makes the reply that is stored with it."""

from collections.abc import Callable
from typing import Any

from orchestrator.authoring.payloads.codec import Codec
from orchestrator.authoring.scripts.context import ScriptContext
from orchestrator.authoring.scripts.matching import REMEDY, Mismatch
from orchestrator.authoring.signals import Signal, Update
from orchestrator.model import documents
from orchestrator.model.errors import Fail, Invalid, Refused
from orchestrator.model.failure import Failure, storable
from orchestrator.model.state import StoredSignal


class HandlerCrashed(Exception):
    """An update's handler raised by mistake, and may have left the script's variables half changed."""

    def __init__(self, reply: str) -> None:
        self.reply = reply


class NoLongerRefused(Mismatch):
    """The code now accepts a message whose sender was told that it was refused."""

    def __init__(self, name: str) -> None:
        super().__init__(f"The history refuses a {name!r} that the code now accepts.")
        self.name = name


def first_if_all(group: ExceptionGroup[Exception], *deliberate: type[Exception]) -> Exception:
    """Return the error that a group stands for. A group that also has a mistake in it stands for itself."""
    error: Exception = group
    if group.split(deliberate)[1] is None:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
    return error


def payload_codec(signal: Signal[Any] | Update[Any, Any]) -> Codec:
    return signal.signal.codec if isinstance(signal, Update) else signal.codec


def handle(context: ScriptContext, name: str, payload: Callable[[], Any], check: Callable[[], None]) -> str:
    """Handle a new message, and return the reply. `check` raises if the handler has broken a rule."""
    signal = context.handlers[name][0]
    try:
        value = payload()
    except Invalid as error:  # A sender's mistake must not block the run.
        context.log.warning("Ignored a signal. %s", error)
        return _void(str(error))
    if not isinstance(signal, Update):
        return _answer(context, name, value, check)
    before = dict(context.published), context.label, dict(context.flags)
    try:
        return _answer(context, name, value, check)
    except KeyboardInterrupt:  # It may be a real Ctrl-C in a test, which only the worker can tell.
        raise
    except BaseException as error:
        context.published, context.label, context.flags = before
        context.log.error("The handler of %r failed, so that update was refused.", name, exc_info=error)
        failure = Failure.of(error)
        raise HandlerCrashed(_void(f"The handler of {name!r} failed with {failure}")) from error


def handle_again(context: ScriptContext, stored: StoredSignal, payload: Callable[[], Any]) -> None:
    """Replay a message. Its stored reply is kept, whatever the code would answer today."""
    name, refused = stored.name, is_refused(stored)
    if name not in context.handlers:
        raise Mismatch(
            f"At yield {context.yield_number} the history handles the signal {name!r}, "
            f"but the code has no handler for it. {REMEDY}"
        )
    try:
        value = payload()
    except Invalid:
        if refused:
            return
        raise
    try:
        _call(context, name, value)
    except (Refused, Fail) as error:
        if not refused:
            raise Mismatch(
                f"At yield {context.yield_number} the history accepts a {name!r} that the code now refuses: "
                f"{error} {REMEDY}"
            ) from None
    else:
        if refused:
            raise NoLongerRefused(name)


def is_refused(stored: StoredSignal) -> bool:
    return "refusal" in documents.members(stored.reply or "{}")


def is_void(stored: StoredSignal) -> bool:
    """Return whether the message was refused with no effect on the script, so that replay leaves it out."""
    return "void" in documents.members(stored.reply or "{}")


def _answer(context: ScriptContext, name: str, payload: Any, check: Callable[[], None]) -> str:
    signal = context.handlers[name][0]
    try:
        reply = _call(context, name, payload)
    except (Refused, Fail) as error:
        if isinstance(error, Fail) and not isinstance(signal, Update):
            raise
        return documents.dump({"refusal": storable(str(error))})
    value = signal.reply.dump(reply, f"reply to {name!r}") if isinstance(signal, Update) else "null"
    del reply  # It may be a step that was never yielded, which `check` can only notice once it is gone.
    check()
    return documents.record([("value", value)])


def _call(context: ScriptContext, name: str, payload: Any) -> Any:
    context.handling = True
    try:
        return context.handlers[name][1](payload)
    except ExceptionGroup as group:
        raise first_if_all(group, Refused, Fail) from None
    finally:
        context.handling = False


def _void(refusal: str) -> str:
    return documents.dump({"refusal": storable(refusal), "void": True})
