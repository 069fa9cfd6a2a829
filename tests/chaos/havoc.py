"""The faults of a chaos run, in rounds.

A round begins with a burst of overlapping faults, after which every worker must take work again. Next, a task holds
its interpreter for longer than the lease. Last, one worker is killed while callers keep transactions open. Those two
parts come outside the burst, so that no outage can excuse a handler that they cause to be repeated.
"""

import json
import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, cycle
from random import Random

from orchestrator import Status
from orchestrator.model.bounds import SECOND
from orchestrator.model.events import EventType
from tests.chaos import callers, unruly
from tests.chaos.causes import Fault
from tests.chaos.load import STUCK_SECONDS, Load, insist
from tests.chaos.site import Member, Site
from tests.faults.stored import StoredRun

ALLOWANCE_SECONDS = 3
"""After a lone kill, work must start again within the lease plus this."""


class Havoc:
    def __init__(self, site: Site, load: Load, lease: float, burst: int, seed: int) -> None:
        self._site, self._load, self._lease, self._random = site, load, lease, Random(seed)
        self._burst = burst if site.postgres else 1
        self._callers = callers.Callers(site, load, lease + ALLOWANCE_SECONDS + 1)
        self._locks = defaultdict(threading.Lock)
        self.faults: list[Fault] = []
        self.timed_kills: dict[int, float] = {}
        self.other_kills: dict[int, float] = {}
        self.has_dealt_every_kind = threading.Event()

    def wreak(self) -> None:
        """Go on until the load stops."""
        stop, victims = self._load.stop, cycle(self._site.workers)
        faults = (fault for _ in count() for fault in self._deck())
        rounds_for_every_kind = math.ceil(len(self._deck()) / self._burst)
        for number in count(1):
            parts = (
                partial(self._deal_burst, faults),
                self._call_the_roll,
                partial(self._hold_an_interpreter, number),
                partial(self._kill_beside_open_transactions, number, next(victims)),
            )
            for part in parts:
                if stop.is_set():
                    return
                part()
            if number >= rounds_for_every_kind:
                self.has_dealt_every_kind.set()

    def _deal_burst(self, faults) -> None:
        with ThreadPoolExecutor(self._burst) as pool:
            burst = []
            while len(burst) < self._burst and not self._load.stop.wait(self._random.uniform(0, 1.2)):
                burst.append(pool.submit(self._strike, *next(faults)))
        for fault in burst:
            fault.result()

    def _call_the_roll(self) -> None:
        """Wait until each worker has started a handler."""
        missing = {member.process.pid: member for member in self._site.workers}
        with self._site.cluster.ledger.path.open("rb") as ledger:
            ledger.seek(0, 2)
            unread = b""

            def all_have_answered():
                nonlocal unread
                *lines, unread = (unread + ledger.read()).split(b"\n")
                for line in lines:
                    missing.pop(json.loads(line)["fields"].get("worker"), None)
                return not missing

            if not self._wait_until(all_have_answered):
                names = ", ".join(f"{member.name} ({member.process.log.name})" for member in missing.values())
                raise AssertionError(f"{names} took no work for {STUCK_SECONDS} s after a burst")

    def _hold_an_interpreter(self, number: int) -> None:
        def hold(_fault):
            run = self._load.start("hog", number, unruly.hog(number, math.ceil(self._lease) + 2))
            if not self._wait_until(lambda: insist(run.row).status is not Status.RUNNING):
                raise AssertionError(f"{run.workflow_id} ({run.run_id}) did not end within {STUCK_SECONDS} s")

        self._strike("interpreter held", "a task", hold)

    def _kill_beside_open_transactions(self, number: int, victim: Member) -> None:
        def linger(request, commit, _fault):
            request(-number, commit)  # The load's own runs have the numbers from 0 up.

        # On SQLite, an open transaction holds the one lock that every writer needs.
        requests = [self._callers.signal, self._callers.start] if self._site.postgres else []
        with ThreadPoolExecutor() as pool:
            lingering = [
                pool.submit(self._strike, "transaction left open", request.__name__, partial(linger, request, commit))
                for request, commit in zip(requests, (number % 2 == 1, number % 2 == 0), strict=False)
            ]
            if not self._load.stop.wait(1.5):
                recovered = time.monotonic() + self._lease + ALLOWANCE_SECONDS
                self._strike(f"{victim.command} killed", victim.name, partial(self._kill, victim, self.timed_kills))
                self._load.stop.wait(recovered - time.monotonic())
        for caller in lingering:
            caller.result()

    def _wait_until(self, condition) -> bool:
        """Returns False if it has waited in vain. The end of the load ends the wait too."""
        deadline = time.monotonic() + STUCK_SECONDS
        while not condition() and not self._load.stop.wait(0.1):
            if time.monotonic() > deadline:
                return False
        return True

    def _deck(self):
        """Every kind of fault for a burst, in a new order. Each has a name, a target and an action."""
        site, random, deck = self._site, self._random, []
        for command in dict.fromkeys(member.command for member in site.members):
            killed, frozen = (random.choice([m for m in site.members if m.command == command]) for _ in range(2))
            deck.append((f"{command} killed", killed.name, partial(self._kill, killed, self.other_kills)))
            if site.postgres:
                deck.append((f"{command} frozen", frozen.name, partial(self._freeze, frozen)))
        if site.postgres:
            deck += [
                ("PostgreSQL restarted", "postgres", partial(self._outage, site.postgres.restart)),
                ("PostgreSQL killed", "postgres", partial(self._outage, partial(_crash, site.postgres))),
                ("PostgreSQL read-only", "postgres", partial(self._outage, self._refuse_writes)),
                ("PostgreSQL connections cut", "postgres", self._cut),
                ("PostgreSQL connections silent", "proxy", self._silence),
                ("Redis wiped", "redis", lambda _: site.redis.wipe()),
                ("Redis killed", "redis", lambda _: _crash(site.redis)),
            ]
        if site.pooler:
            deck.append(("PgBouncer killed", "pgbouncer", partial(self._outage, partial(_crash, site.pooler))))
        if site.rabbitmq:
            deck.append(("RabbitMQ killed", "rabbitmq", lambda _: _crash(site.rabbitmq)))
        if site.object_store:
            deck.append(("object store down", "object store", self._refuse_objects))
        random.shuffle(deck)
        return deck

    def _strike(self, name, target, action):
        """The action notes on its fault whom it harms."""
        with self._locks[target]:
            fault = Fault(name, target, time.time())
            self.faults.append(fault)
            print(f"{time.strftime('%T')} {len(self._load.runs):>7,} runs  {name} ({target})\n", end="", flush=True)
            action(fault)
            if fault.ended == math.inf:
                fault.ended = time.time()

    def _kill(self, member, kills, fault):
        assert member.process.running, f"{member.name} ended by itself:\n{member.process.report()}"
        fault.stopped = _process_ids([member])
        kills[member.process.pid] = time.time()
        member.process.kill()
        member.start()
        member.wait_until_ready()

    def _freeze(self, member, fault):
        fault.stopped = _process_ids([member])
        member.process.freeze()
        time.sleep(self._lease + 2)
        member.process.thaw()

    def _outage(self, action, fault):
        before = _process_ids(self._site.workers)
        action()
        fault.stopped = before | _process_ids(self._site.workers)

    def _cut(self, fault):
        fault.disconnected = _process_ids(self._site.workers)
        self._site.postgres.cut_connections()

    def _silence(self, fault):
        """The silent connections never speak again. A process has two leases to replace them."""
        fault.stopped = _process_ids(member for member in self._site.workers if member.is_proxied)
        fault.ended = fault.began + 2 * self._lease
        self._site.proxy.silence()

    def _refuse_objects(self, _fault):
        self._site.object_store.set_down(True)
        time.sleep(self._lease + 1)
        self._site.object_store.set_down(False)

    def _refuse_writes(self):
        """A session that begins meanwhile stays read-only afterwards, as one on a former primary does."""
        postgres, url = self._site.postgres, self._site.direct_url
        postgres.set_read_only(url, True)
        postgres.cut_connections(url)
        time.sleep(self._lease + 1)
        postgres.set_read_only(url, False)
        if self._site.pooler:  # No client can replace the pooler's sessions, so its operator must.
            postgres.cut_connections(url)


def _process_ids(members) -> frozenset[int]:
    return frozenset(member.process.pid for member in members)


def _crash(server):
    server.kill()
    server.start()


def restart_times(runs: dict[str, StoredRun], kills: dict[int, float]) -> Iterator[tuple[float, StoredRun]]:
    """For each task that a killed process had claimed, the seconds from the kill to its next start, and its run."""
    for run in runs.values():
        for loss in run.events(EventType.ATTEMPT_FAILED) if run.row.workflow not in callers.DELAYED else ():
            failure = loss.event.failure
            if failure.type == "WorkerLost":
                later = (one for one in run.of_node[loss.event.node] if one.id > loss.id)
                again = next((one for one in later if one.type is EventType.STARTED), None)
                for pid, killed_at in kills.items() if again else ():
                    if f"-{pid}-" in failure.message and loss.at / SECOND > killed_at:
                        yield again.at / SECOND - killed_at, run
