"""Keeps a handler's child processes, and what it does to signals, away from the worker."""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from typing import NoReturn

from orchestrator import process_hooks
from orchestrator.runtime.worker.context import running_attempt

CONTROL_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1)
"""Celery stops, restarts and interrupts a worker with these."""


class Forks(process_hooks.ProcessAware):
    def __init__(self, owns_process: bool) -> None:
        """In a process that is the user's own, only the forks that a handler makes are changed."""
        self.in_child = False
        """Whether this is a forked copy of the worker, which must never go on with the worker's work."""
        self.guards_signals = owns_process and _on_main_thread()
        """Python lets only the main thread install signal handlers. The prefork and solo pools run tasks on it."""
        self._owns_process = owns_process
        self._handlers = {number: signal.getsignal(number) for number in CONTROL_SIGNALS}
        self._forking: dict[int, tuple[list[signal.Signals], set[signal.Signals]]] = {}
        process_hooks.join(self)

    def before_fork(self) -> None:
        """The signals are blocked, so that one which is sent to the child at once finds its default action."""
        if not self.in_child and (self._owns_process or running_attempt.get(None) is not None):
            inherited = [number for number in CONTROL_SIGNALS if self._is_the_hosts(number)]
            blocked = set(inherited).difference(signal.pthread_sigmask(signal.SIG_BLOCK, inherited))
            self._forking[threading.get_ident()] = (inherited, blocked)

    def _is_the_hosts(self, number: signal.Signals) -> bool:
        handler = signal.getsignal(number)
        return callable(handler) and (handler == self._handlers[number] or not _on_main_thread())

    def after_fork_in_parent(self) -> None:
        if forking := self._forking.pop(threading.get_ident(), None):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, forking[1])

    def after_fork_in_child(self) -> None:
        self.in_child = True
        if forking := self._forking.pop(threading.get_ident(), None):
            inherited, blocked = forking
            for number in inherited:
                signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
            signal.set_wakeup_fd(-1)  # The parent's event loop would take the child's signals for its own.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)

    def restore_signals(self) -> None:
        """After an attempt, put the worker's own handlers back, and cancel an alarm that would hit the next task."""
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in self._handlers.items():
            if handler is not None and signal.getsignal(number) != handler and _on_main_thread():
                signal.signal(number, handler)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def end_child(error: BaseException | None) -> NoReturn:
    """A forked child has left its handler. It exits as a program would, but runs none of its parent's exit hooks."""
    status = 0
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = (error.code or 0) & 0xFF
        elif isinstance(error, SystemExit):
            status = 1
            sys.stderr.write(f"{error.code}\n")
        elif error is not None:
            status = 1
            traceback.print_exception(error)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
    finally:
        os._exit(status)
