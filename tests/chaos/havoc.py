"""The faults of a chaos run. Each round is a burst of overlapping ones, and then a kill whose recovery is timed."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from random import Random

from orchestrator.model.bounds import SECOND
from orchestrator.model.events import EventType
from tests.chaos.site import Site
from tests.faults.stored import StoredRun

BURST = 5
RECOVERY_SECONDS = 6  # after a burst, for workers to reconnect
ALLOWANCE_SECONDS = 3


class Havoc:
    def __init__(self, site: Site, lease: float, seed: int) -> None:
        self._site, self._lease, self._random = site, lease, Random(seed)
        self.counts = Counter()
        self.timed_kills: dict[int, float] = {}
        self.other_kills: dict[int, float] = {}
        self._workers = [member for member in site.members if member.command != "beat"]
        self._locks = defaultdict(threading.Lock)

    def wreak(self, stop: threading.Event) -> None:
        faults, victims = self._faults(), cycle(self._workers)
        while not stop.wait(1):
            with ThreadPoolExecutor(BURST) as pool:
                burst = []
                while len(burst) < (BURST if self._site.postgres else 1) and not stop.wait(
                    self._random.uniform(0, 1.5)
                ):
                    burst.append(pool.submit(self._strike, *next(faults)))
            for fault in burst:
                fault.result()
            if not stop.wait(RECOVERY_SECONDS):
                victim = next(victims)
                self._strike(f"{victim.command} killed", victim.name, partial(self._kill, victim, self.timed_kills))
                stop.wait(self._lease + ALLOWANCE_SECONDS - 1)

    def _faults(self):
        """Every kind, in a new order each time. Each has a name, a target and an action."""
        site, random = self._site, self._random
        while True:
            deck = []
            for command in dict.fromkeys(member.command for member in site.members):
                killed, frozen = (random.choice([m for m in site.members if m.command == command]) for _ in range(2))
                deck.append((f"{command} killed", killed.name, partial(self._kill, killed, self.other_kills)))
                if site.postgres:
                    deck.append((f"{command} frozen", frozen.name, partial(self._freeze, frozen)))
            if site.postgres:
                deck += [
                    ("PostgreSQL restarted", "postgres", site.postgres.restart),
                    ("PostgreSQL killed", "postgres", partial(_crash, site.postgres)),
                    ("PostgreSQL connections cut", "postgres", site.postgres.cut_connections),
                    ("Redis wiped", "redis", site.redis.wipe),
                    ("Redis killed", "redis", partial(_crash, site.redis)),
                ]
            if site.rabbitmq:
                deck.append(("RabbitMQ killed", "rabbitmq", partial(_crash, site.rabbitmq)))
            random.shuffle(deck)
            yield from deck

    def _strike(self, name, target, action):
        with self._locks[target]:
            print(f"{time.strftime('%T')} {name} ({target})", flush=True)
            self.counts[name] += 1
            action()

    def _kill(self, member, kills):
        assert member.process.running, f"It ended by itself:\n{member.process.report()}"
        kills[member.process.pid] = time.time()
        member.process.kill()
        member.start()
        member.wait_until_ready()

    def _freeze(self, member):
        member.process.freeze()
        time.sleep(self._lease + 2)
        member.process.thaw()


def _crash(server):
    server.kill()
    server.start()


def restart_times(runs: dict[str, StoredRun], kills: dict[int, float]) -> Iterator[float]:
    """For each task that a killed process held, the seconds from the kill to its next start."""
    for run in runs.values():
        for loss in run.events(EventType.ATTEMPT_FAILED):
            failure = loss.event.failure
            if failure.type == "WorkerLost":
                later = (one for one in run.of_node[loss.event.node] if one.id > loss.id)
                again = next((one for one in later if one.type is EventType.STARTED), None)
                for pid, killed_at in kills.items() if again else ():
                    if f"-{pid}-" in failure.message and loss.at / SECOND > killed_at:
                        yield again.at / SECOND - killed_at
