"""The state of the queues, workers and reaper."""

from collections import Counter
from dataclasses import dataclass

from msgspec.structs import asdict

from orchestrator.client.reading import listing, waiting
from orchestrator.client.times import to_time
from orchestrator.client.views.fleet import Fleet, LimitView, OutboxView, QueueView, ReaperView, WorkerView
from orchestrator.model.bounds import SECOND
from orchestrator.model.fleet import Duty, Presence
from orchestrator.model.outbox import Obstacle
from orchestrator.runtime.process import Runtime
from orchestrator.store.reads.workload import Head

STALLED = 60 * SECOND
MOST_LISTED = 100


@dataclass(frozen=True)
class Glance:
    """What can be learned at a cost that does not grow with the backlog."""

    now: int
    presences: list[Presence]
    heads: dict[str, Head]
    running: Counter[str]
    obstacle: Obstacle | None  # one of those that hold messages in the outbox

    @classmethod
    def take(cls, runtime: Runtime) -> "Glance":
        runtime.settle()
        store, now = runtime.store, runtime.clock.now()
        heads = {head.queue: head for head in store.workload.heads()}
        return cls(now, store.fleet.presences(), heads, store.workload.running(), store.outbox.first_obstacle())

    @property
    def reaper(self) -> Presence | None:
        reapers = (one for one in self.presences if one.duty is Duty.REAPER)
        return max(reapers, key=lambda reaper: reaper.seen_at, default=None)

    def serving(self, queue: str) -> list[Presence]:
        return [one for one in self.presences if one.alive_until > self.now and one.serves(queue)]

    def problem(self, queue: str) -> str | None:
        """Why the queue's ready work is not moving. A backlog behind busy workers is no problem."""
        head, workers = self.heads.get(queue), self.serving(queue)
        if head is None:
            return None
        if reason := waiting.unserved(workers, head.wanted):
            return reason
        if self.now - head.since > STALLED and not any(self.running[worker.id] for worker in workers):
            waited = (self.now - head.since) // SECOND
            return f"queue {queue} is stalled: work has been ready for {waited} s, and its workers run nothing"
        return None


def survey(runtime: Runtime) -> Fleet:
    store, glance = runtime.store, Glance.take(runtime)
    depths, slots = store.workload.depths(), store.workload.slots(MOST_LISTED)
    obstacles = store.outbox.obstacles(MOST_LISTED)
    recorded = {definition.spec.queue for definition in store.fleet.recorded_definitions().values()}
    workers = [one for one in glance.presences if one.duty is Duty.WORKER]
    names = {*depths, *recorded, *runtime.registry.queues(), *(q for one in workers for q in one.queues or ())}
    reaper = glance.reaper
    return Fleet(
        time=to_time(glance.now),
        queues=[_queue(glance, name, depths[name]) for name in sorted(names)],
        workers=[_worker(glance, worker) for worker in workers],
        reaper=_reaper(reaper, glance.now) if reaper else None,
        blocked=listing.page(runtime, None, {"blocked": True}, None, MOST_LISTED, None).items,
        blocked_count=sum(listing.counts(runtime, None, {"blocked": True}).values()),
        in_doubt=listing.page(runtime, None, {"in_doubt": True}, None, MOST_LISTED, None).items,
        in_doubt_count=sum(listing.counts(runtime, None, {"in_doubt": True}).values()),
        limits=[LimitView(**slot._asdict()) for slot in slots],
        outbox=[OutboxView(**asdict(obstacle), messages=count) for obstacle, count in obstacles.items()],
    )


def _queue(glance: Glance, name: str, depth: int) -> QueueView:
    head = glance.heads.get(name)
    return QueueView(
        name=name,
        depth=depth,
        oldest_wait_seconds=max(glance.now - head.since, 0) / SECOND if head else None,
        workers=len(glance.serving(name)),
        problem=glance.problem(name),
    )


def _worker(glance: Glance, worker: Presence) -> WorkerView:
    return WorkerView(
        id=worker.id,
        alive=worker.alive_until > glance.now,
        start_time=to_time(worker.started_at),
        last_seen_time=to_time(worker.seen_at),
        queues=worker.queues,
        tasks=worker.tasks,
        workflows=worker.workflows,
        pool=worker.pool,
        concurrency=worker.concurrency,
        running=glance.running[worker.id],
        abandoned=worker.abandoned,
    )


def _reaper(reaper: Presence, now: int) -> ReaperView:
    return ReaperView(
        id=reaper.id,
        alive=reaper.alive_until > now,
        last_sweep_time=to_time(reaper.seen_at),
        standing_in=reaper.standing_in,
    )
