"""Keeps what user code sets in context variables to itself, and tells a test's own interruptions from its failures."""

import contextvars
import decimal
import dis
import signal
import sys
import threading

_host_context: contextvars.ContextVar[contextvars.Context] = contextvars.ContextVar("host_context")


def fresh_context() -> contextvars.Context:
    """Return a copy of what the host has set on this thread, with nothing that any attempt has set.

    In a test, one attempt can run inside another that waits for a run. It starts from the test's context too.
    """
    host = _host_context.get(None)
    if host is None:
        host = contextvars.copy_context()
    fresh = host.copy()
    fresh.run(_begin, host)
    return fresh


def _begin(host: contextvars.Context) -> None:
    _host_context.set(host)
    if host:  # Code changes the decimal context in place, so a copy of the variable alone would still share it.
        decimal.setcontext(decimal.getcontext().copy())


def ends_the_test(error: BaseException) -> bool:
    """Return whether this is a real Ctrl-C, or an outcome of pytest's such as `pytest.fail()` or `pytest.skip()`."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(ends_the_test, error.exceptions))
    if isinstance(error, KeyboardInterrupt):
        return _is_from_a_signal(error)
    pytest = sys.modules.get("pytest")
    return bool(pytest) and isinstance(error, tuple(getattr(pytest, n).Exception for n in ("fail", "skip", "exit")))


def _is_from_a_signal(error: KeyboardInterrupt) -> bool:
    """Python's own handler of SIGINT raises wherever the main thread happens to be, and not at a `raise` statement."""
    if threading.current_thread() is not threading.main_thread():
        return False
    origin = error.__traceback__
    while origin and origin.tb_next:
        origin = origin.tb_next
    if origin is None:
        return True
    code, handler = origin.tb_frame.f_code, signal.getsignal(signal.SIGINT)
    handler = getattr(handler, "func", handler)  # asyncio installs a partial.
    return code is getattr(handler, "__code__", None) or dis.opname[code.co_code[origin.tb_lasti]] != "RAISE_VARARGS"
