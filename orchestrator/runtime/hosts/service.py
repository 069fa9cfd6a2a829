"""The life of the engine inside one Celery worker: its start, its pool's processes, and its stop."""

import faulthandler
import logging
import mmap
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import signals

from orchestrator.model.errors import Unavailable
from orchestrator.runtime.celery.adapters.pool_child import allow_multiprocessing
from orchestrator.runtime.clock import new_id
from orchestrator.runtime.hosts.child_problems import REPORT_SECONDS, ChildProblems
from orchestrator.runtime.leases.vouching import Vouching
from orchestrator.runtime.process import Runtime
from orchestrator.runtime.worker.host import Host
from orchestrator.runtime.worker.room import Room, SharedRoom
from orchestrator.runtime.worker.worker import Worker

log = logging.getLogger("orchestrator")

STOP_POLL_SECONDS = 0.25


class Service:
    """One Celery worker's share of the engine. A prefork child inherits it, and makes its own `Worker`."""

    def __init__(
        self,
        runtime: Callable[[], Runtime],
        controller: Any,
        embedded: bool,
        queues: frozenset[str] | None,
        async_concurrency: int,
    ) -> None:
        self._runtime, self.embedded = runtime, embedded
        self.queues = queues
        pool = controller.pool_cls.__module__.rpartition(".")[2]
        self.pool = "threads" if embedded or pool == "thread" else pool
        self.concurrency = controller.concurrency
        self.id = f"{runtime().name}-{new_id()[-6:]}"
        self.announcer = runtime().new_announcer(self.id, self.queues, self.pool, self.concurrency)
        self.announcer.may_stand_in = not embedded
        self._room = (SharedRoom if self.pool == "prefork" else Room)(async_concurrency)
        self.announcer.async_concurrency, self.announcer.is_async_full = async_concurrency, self._is_async_full
        self._main_pid, self._main_process = os.getpid(), multiprocessing.current_process()
        # Prefork children share this flag, because they get no signal of a warm stop.
        self._stopping = mmap.mmap(-1, 1)
        self._child_problems = ChildProblems()
        if self.pool == "prefork":
            self.announcer.child_problems = self._child_problems.current
        self._workers: dict[int, Worker] = {}
        self._lock = threading.Lock()
        self.replacing = self._finishing = False
        self._host: _Host | None = None
        self._keeper = runtime().new_keeper(self.id)
        self._keeper.start()
        runtime().closing.callback(self._keeper.stop)  # A worker whose start fails is never stopped.
        self._vouching: Vouching | None = None
        self._stop_watcher = runtime().threads.loop("stop watcher", self._finish_if_stopping)
        if not embedded and self.pool not in ("prefork", "threads"):
            self._stop_watcher.poke()  # Under gevent, a signal handler could not start a thread.

    def follow_signals(self, controller: Any) -> None:
        """Listen to Celery's signals about this one worker, until it has shut down."""
        self._receivers = [
            (signals.worker_ready, self._on_ready, None),
            (signals.worker_shutting_down, self._on_shutting_down, controller.hostname),
            (signals.worker_process_init, self._open_early, None),
            (signals.worker_process_shutdown, self._on_child_shutdown, None),
            (signals.worker_shutdown, self._on_shutdown, controller),
        ]
        for event, receiver, sender in self._receivers:
            event.connect(receiver, sender=sender)

    def _on_ready(self, **_: object) -> None:
        self.announcer.start()
        if self.pool != "prefork":
            self._open_early()

    def _open_early(self, **_: object) -> None:
        """Celery ends a child that takes long to start, so the lifespan is opened beside that."""
        if self._runtime().lifespan.is_pending:
            self._runtime().threads.start("start of the worker", lambda: self.worker)

    def _on_shutting_down(self, **_: object) -> None:
        self.begin_stop()

    def _on_child_shutdown(self, **_: object) -> None:
        self._wait_for_slotless()
        self._runtime().close()

    def _on_shutdown(self, **_: object) -> None:
        for event, receiver, sender in self._receivers:
            event.disconnect(receiver, sender=sender)
        self._wait_for_slotless()
        self.stop()
        if self.replacing:
            self._runtime().close()
            os.execv(sys.executable, sys.orig_argv)

    @property
    def worker(self) -> Worker:
        pid = os.getpid()
        if pid not in self._workers:
            with self._lock:
                if pid not in self._workers:
                    self._workers[pid] = self._new_worker(in_child=pid != self._main_pid)
        return self._workers[pid]

    def _new_worker(self, in_child: bool) -> Worker:
        runtime = self._runtime()
        if in_child:
            host: _Host = _ChildHost(self._stopping, self._die, self._die_with_loop)
        else:
            host = _Host(self._stopping, self._count_abandoned, self._replace_loop)
        self._host, host.room = host, self._room
        host.owns_process = in_child or not (self.embedded or runtime.joined)
        host.process = os.getpid() if in_child else 0
        worker = runtime.new_worker(self.id, self.queues, host)
        self._vouching = runtime.new_vouching(worker, self._keeper)
        self._vouching.start()
        if in_child:
            allow_multiprocessing(self._main_process)
            runtime.threads.loop("stop watcher", self._finish_if_stopping, STOP_POLL_SECONDS).poke()
            runtime.threads.loop("report to the pool's parent", self._report_problems, REPORT_SECONDS).poke()
        # Nothing is claimed meanwhile, so that a slow lifespan uses up no task's timeout.
        if not (self.embedded or self._stopping[0]) and (error := worker.executor.open_lifespan()):
            log.error("The lifespan could not be opened. Tasks are blocked until it can.", exc_info=error)
        return worker

    def _report_problems(self) -> None:
        self._child_problems.report(self._runtime().threads.lasting_problems())

    def _is_async_full(self) -> bool:
        worker = self._workers.get(os.getpid())
        return not self._room.free or bool(worker and worker.executor.event_loop.is_blocked)

    def _wait_for_slotless(self) -> None:
        if self._host and (worker := self._workers.get(os.getpid())):
            self._host.is_ending = True
            with suppress(Unavailable):
                worker.wait_for_slotless(self._runtime().settings.grace_seconds)

    def _die(self, _count: int) -> None:
        log.warning("Ending this process to stop a task that has timed out. The pool replaces it.")
        self._wait_for_slotless()  # Other tasks would end with the process, and would run again.
        self._exit()

    def _die_with_loop(self) -> None:
        def end() -> None:
            with suppress(Unavailable):
                self.worker.drain(self._runtime().settings.grace_seconds, has_loop=False)
            self._exit()

        if self._host and not self._host.is_ending:
            self._host.is_ending = True
            log.warning("Ending this process, because a task that has timed out blocks its event loop.")
            self._runtime().threads.start("end of the process", end)

    def _exit(self) -> None:
        self._runtime().close()
        logging.shutdown()
        os._exit(0)

    def _count_abandoned(self, count: int) -> None:
        self.announcer.abandoned = count
        if count >= self.concurrency:
            self._replace(f"{count} timed-out tasks are still running on threads, which cannot be killed.")

    def _replace_loop(self) -> None:
        if not (self.embedded or self._runtime().joined):  # Otherwise the report of the blocked loop is all there is.
            self._replace("A task that has timed out still blocks the event loop.")

    def _replace(self, why: str) -> None:
        if not self.replacing:
            self.replacing = not (self.embedded or self._runtime().joined)
            log.error("%s %s", why, "Replacing this worker." if self.replacing else "Restart this process.")
            if self.replacing:
                os.kill(os.getpid(), signal.SIGTERM)

    def begin_stop(self) -> None:
        # A process that a task has forked shares the flag, and may still have Celery's signal handlers.
        if os.getpid() == self._main_pid and not self._stopping[0]:
            self._stopping[0] = 1
            self.announcer.stopping = True
            if not self.embedded and self.pool != "prefork":
                self._stop_watcher.poke()

    def drain(self) -> bool:
        with suppress(Unavailable):
            return self.worker.drain(self._runtime().settings.grace_seconds)
        return False

    def _finish_if_stopping(self) -> None:
        if self._finishing or not self._stopping[0]:
            return
        self._finishing = True
        # Celery waits for running tasks without limit. An app of the user's own may have other tasks to finish.
        if not self.drain() and not self._runtime().joined:
            if os.getpid() == self._main_pid:
                self.announcer.stop()
            self._exit()

    def stop(self) -> None:
        self._finishing = True
        self._stop_watcher.stop(timeout=0)
        self.announcer.stop()
        if worker := self._workers.get(os.getpid()):
            worker.close()
        if self._vouching:
            self._vouching.stop()
        self._keeper.stop()


class _Host(Host):
    def __init__(
        self, stopping: mmap.mmap, on_abandoned: Callable[[int], None], on_lost_loop: Callable[[], None]
    ) -> None:
        self._stopping, self._on_abandoned, self._on_lost_loop = stopping, on_abandoned, on_lost_loop
        self.is_ending = False  # This process is about to end, even if the rest of the worker goes on.

    def is_stopping(self) -> bool:
        return self.is_ending or self._stopping[0] == 1

    def loop_is_lost(self) -> None:
        self._on_lost_loop()

    def timed_out_still_running(self, count: int) -> None:
        self._on_abandoned(count)


class _ChildHost(_Host):
    """A child of the prefork pool, which the pool replaces when it ends."""

    kills_on_timeout = True

    def set_alarm(self, seconds: float | None) -> None:
        """A handler that never lets go of the interpreter cannot be timed out from Python."""
        if seconds is None:
            faulthandler.cancel_dump_traceback_later()
        else:
            faulthandler.dump_traceback_later(min(seconds + 2, 2e6), exit=True, file=2)
