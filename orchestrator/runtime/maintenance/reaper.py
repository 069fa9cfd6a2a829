"""The reaper: whatever messages were lost, it finds in SQL what is due. Any number may run at once."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Command, NodeId, Resend, Wake
from orchestrator.model.errors import Unavailable
from orchestrator.model.fleet import Duty, Presence
from orchestrator.model.state import LEASE_WAITLIST, QUEUE_WAITLIST, TIMER_WAITLIST, UNSENT_WAITLIST
from orchestrator.runtime.celery.notices import HORIZON, timer_address
from orchestrator.runtime.clock import new_id
from orchestrator.runtime.loops import Loop, Trouble, log
from orchestrator.runtime.maintenance import retention, schedules
from orchestrator.store import due_work
from orchestrator.store.writes import fleet
from orchestrator.store.writes.set_aside import set_aside

if TYPE_CHECKING:
    from orchestrator.runtime.process import Runtime

SWEEP_SECONDS = 1.0
GLANCE_SECONDS = 0.05  # embedded; a cluster has only callers' own transactions to look for, and looks half as often
BATCH = 500
MOST_RESENT = 10 * BATCH  # for one queue in one sweep
MOST_COUNTDOWNS = 50_000
LATE = SECOND // 4  # a timer that its countdown has not fired by then is fired here
LOST = 2 * SECOND  # a ready node this old, on an empty queue, has lost its message
OVERTAKEN = 10 * SECOND  # so has one that was sent this long before a message that a worker has taken
SET_ASIDE = 60 * SECOND
FORGET = 3600 * SECOND


class Reaper:
    def __init__(self, runtime: "Runtime", standing_in: bool = False) -> None:
        self._runtime, self._standing_in = runtime, standing_in
        self.id = f"reaper-{runtime.name}-{new_id()[-6:]}"
        self._started_at: int | None = None
        self._announced_until = 0
        self._spare_leases_until = 0.0
        self._sweeps = 0
        self._broker_trouble = Trouble("Looking at the broker")
        self._loops = [
            Loop("reaper", self._sweep_or_spare, SWEEP_SECONDS),
            Loop("search for unsent work", self.send_unsent, GLANCE_SECONDS * (1 if runtime.has_worker else 2)),
            Loop("scheduler", lambda: schedules.tick(runtime), SWEEP_SECONDS),
            Loop("retention", lambda: retention.tick(runtime), 60),
        ]

    def start(self) -> None:
        for loop in self._loops:
            loop.poke()

    def stop(self) -> None:
        for loop in self._loops:
            loop.stop()
        try:
            with self._runtime.database.write() as connection:
                fleet.remove_presence(connection, self.id)
        except Unavailable:
            pass

    def _sweep_or_spare(self) -> bool:
        try:
            return self.sweep()
        except Unavailable:
            # Workers could not renew either. Give them a moment, once the database is back.
            self._spare_leases_until = time.monotonic() + SWEEP_SECONDS + 2
            raise

    def sweep(self) -> bool:
        """Returns True if there is more to do at once."""
        now = self._runtime.clock.now()
        self._announce_timers(now)
        more = self.wake(TIMER_WAITLIST, now - LATE) == BATCH
        if time.monotonic() >= self._spare_leases_until:
            more |= self.wake(LEASE_WAITLIST, now) == BATCH
        self._resend_lost(now)
        self._report(now)
        self._runtime.relay.look(now)
        return more

    def wake(self, waitlist: str, until: int) -> int:
        return self._apply(Wake, waitlist, until, BATCH)

    def send_unsent(self) -> bool:
        """Send what a process with no broker, or a caller's own transaction, has made ready."""
        return self._apply(Resend, UNSENT_WAITLIST, self._runtime.clock.now() + SECOND, BATCH) == BATCH

    def _apply(self, command: Callable[[list[NodeId]], Command[object]], waitlist: str, until: int, most: int) -> int:
        with self._runtime.database.polling() as connection:
            found = [(row.run_id, row.seq) for row in due_work.due(connection, waitlist, until, most)]
        # One command each, so that the committer can single a bad row out.
        replies = self._runtime.committer.call_many([command([node]) for node in found])
        for node, reply in zip(found, replies, strict=True):
            if isinstance(reply, Unavailable):
                raise reply
            if isinstance(reply, Exception):
                self._set_aside(node, until, reply)
        return len(found)

    def _set_aside(self, node: NodeId, due_by: int, error: Exception) -> None:
        reason = f"The engine cannot handle node {node[1]}, and tries again each minute: {type(error).__name__}."
        log.error("Run %s is set aside. %s", node[0], reason)
        until = self._runtime.clock.now() + SET_ASIDE
        with self._runtime.database.write() as connection:
            set_aside(connection, node, due_by, until, reason)

    def _announce_timers(self, now: int) -> None:
        with self._runtime.database.polling() as connection:
            timers = due_work.timers(connection, max(self._announced_until, now - LATE), now + HORIZON, MOST_COUNTDOWNS)
        self._announced_until = timers[-1].due if len(timers) == MOST_COUNTDOWNS else now + HORIZON
        self._runtime.send(((timer_address(t.queue, t.state, t.due, now), (t.run_id, t.seq)) for t in timers), now)

    def _resend_lost(self, now: int) -> None:
        """A backlog is not a loss: while a queue has messages, only what they have overtaken is sent again."""
        with self._runtime.database.polling() as connection:
            overdue = {
                queue: sent for queue, sent in due_work.oldest_by_waitlist(connection).items() if sent < now - LOST
            }
            workers = fleet.presences(connection) if overdue else []
        for queue, oldest in overdue.items():
            try:
                empty = self._runtime.broker.depth(queue) == 0
                self._broker_trouble.ended()
            except Exception as error:
                self._broker_trouble.began(error)
                return
            reached = max((worker.reached.get(queue, 0) for worker in workers), default=0)
            lost_until = now - LOST if empty else reached - OVERTAKEN
            if oldest <= lost_until:
                self._apply(Resend, QUEUE_WAITLIST + queue, lost_until, MOST_RESENT)

    def resend_all(self) -> None:
        """For a broker that is known to be empty."""
        now = self._runtime.clock.now()
        with self._runtime.database.polling() as connection:
            queues = due_work.oldest_by_waitlist(connection)
        for queue in queues:
            self._apply(Resend, QUEUE_WAITLIST + queue, now, MOST_RESENT)

    def _report(self, now: int) -> None:
        self._started_at = self._started_at or now
        alive_until = now + max(self._runtime.lease, 3 * SECOND)
        presence = Presence(self.id, Duty.REAPER, self._started_at, now, alive_until, standing_in=self._standing_in)
        with self._runtime.database.write() as connection:
            fleet.put_presence(connection, presence)
            if self._sweeps % 60 == 0:
                fleet.forget_presences(connection, now - FORGET)
                due_work.forget_key_states(connection, now - FORGET, 100 * BATCH)
        self._sweeps += 1
