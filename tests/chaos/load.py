"""Starts and signals mixed runs, remembers what was acknowledged, and judges what came of it."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from itertools import count
from random import Random

from sqlalchemy import select

from orchestrator import NotFound, RunHandle, Status, Unavailable, hours
from orchestrator.model.state import QUEUE_WAITLIST, UNSENT_WAITLIST
from orchestrator_samples.bank import ledgers, network
from orchestrator_samples.bank.messages import Account, Bank, TransferRequest
from orchestrator_samples.bank.transfers import transfer
from orchestrator_samples.orders import contracts, order, outside
from tests.chaos import flows, parcels, unruly
from tests.chaos.site import Site
from tests.faults.stored import StoredRun
from tests.support import insides
from tests.support.insides import tables
from tests.support.waiting import eventually

SENDERS = 12
MOST_READY = 300  # Beyond this, senders wait. Otherwise a backlog would be measured in place of recovery.
STUCK_SECONDS = 45

# How often a sender chooses each kind. It starts one run at a time, but for chains, which are cheap and go in batches.
ORDINARY = {"order": 1, "transfer": 1, "map": 1, "script": 1}
EVERY_KIND = {"order": 2, "transfer": 1, "map": 1, "script": 2, "unruly": 4, "booking": 1, "limited": 1, "chains": 1}


def insist(request, *arguments, **options):
    """Repeat a request through an outage, as a careful client does. Each has an idempotency key."""
    deadline = time.monotonic() + STUCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(Unavailable):
            return request(*arguments, **options)
        time.sleep(0.2)
    return request(*arguments, **options)


class Load:
    def __init__(self, site: Site, mix: dict[str, int], chains: int = 0) -> None:
        self._site, self._engine, self._chains = site, site.cluster.engine, chains
        self._kinds = list(Counter(mix).elements())
        Random(0).shuffle(self._kinds)
        self._numbers = {kind: count() for kind in mix}
        self.runs: dict[str, tuple[str, int]] = {}
        """Each acknowledged run's id, with its kind and its number among that kind."""
        self.signals: set[tuple[str, str]] = set()
        self.stop = threading.Event()
        for bank in Bank:
            network.set_faults(bank, network.BankFaults(lost_request=0.05, lost_response=0.05))

    def send(self, runs: float, rate: float, may_end: threading.Event | None = None) -> None:
        """Go on until `runs` have been acknowledged and `may_end` is set, or until `stop` is set."""
        numbers = count()
        runs_per_choice = sum(self._chains if kind == "chains" else 1 for kind in self._kinds) / len(self._kinds)

        def sender():
            while not self.stop.is_set() and (len(self.runs) < runs or (may_end and not may_end.is_set())):
                number, due = next(numbers), time.monotonic() + SENDERS * runs_per_choice / rate
                if number % 10 == 0:
                    eventually(self._has_room, 2 * STUCK_SECONDS)
                kind = self._kinds[number % len(self._kinds)]
                getattr(self, f"_send_{kind}")(next(self._numbers[kind]))
                self.stop.wait(due - time.monotonic())

        with ThreadPoolExecutor(SENDERS) as pool:
            for sending in as_completed(pool.submit(sender) for _ in range(SENDERS)):
                self.stop.set()
                sending.result()

    def count(self, table, *conditions) -> int:
        return insist(insides.count_rows, self._engine, table, *conditions)

    def _has_room(self) -> bool:
        return self._backlog() <= MOST_READY or self.stop.wait(0.2)

    def _backlog(self) -> int:
        waitlist = tables.nodes.c.waitlist
        return self.count(
            tables.nodes,
            ((waitlist > QUEUE_WAITLIST) & (waitlist < QUEUE_WAITLIST + "~")) | (waitlist == UNSENT_WAITLIST),
        )

    def unfinished(self) -> int:
        return self.count(tables.runs, tables.runs.c.status == Status.RUNNING) + self.count(tables.outbox)

    def wait_for_the_end(self) -> None:
        """Gives up once nothing has closed for a long time."""
        with suppress(AssertionError):
            while left := self.unfinished():
                eventually(lambda left=left: self.unfinished() < left, STUCK_SECONDS)

    def start(self, kind: str, n: int, call, **options) -> RunHandle:
        run = insist(self._engine.start, call, idempotency_key=f"{kind}-{n}", **options)
        self.runs[run.run_id] = (kind, n)
        return run

    def signal(self, workflow_id, signal, payload=None, **options) -> None:
        key = f"{signal.name}-{payload}"
        insist(self._engine.run(workflow_id).signal, signal, payload, idempotency_key=key, **options)
        self.signals.add((workflow_id, key))

    def _send_order(self, n):
        run = self.start("order", n, order.order(contracts.PlaceOrder(order_id=str(n))), timeout=hours(1))
        self.signal(f"consignment-{n}", contracts.shipment_dispatched, keep=True)
        if n % 3:
            with suppress(NotFound):  # An outage has outlasted the order's wait for the payment.
                self.signal(run.workflow_id, contracts.payment_received)

    def _send_transfer(self, n):
        self.start("transfer", n, transfer(_request(n)))

    def _send_map(self, n):
        self.start("map", n, flows.squares(n))

    def _send_script(self, n):
        run = self.start("script", n, flows.adder(n))
        self.signal(run.workflow_id, flows.added, n)
        self.signal(run.workflow_id, flows.added, -1)

    def _send_unruly(self, n):
        self.start("unruly", n, unruly.misbehave(n))

    def _send_chains(self, batch):
        numbers = range(batch * self._chains, (batch + 1) * self._chains)
        started = insist(self._engine.start_many, [flows.two_steps(n) for n in numbers], idempotency_key="chain")
        self.runs.update((run.run_id, ("chain", n)) for run, n in zip(started, numbers, strict=True))

    def _send_booking(self, n):
        self.start("booking", n, flows.booking(n))

    def _send_parcel(self, n):
        run = self.start("parcel", n, parcels.parcel(n, parcels.text_of(n, "input")))
        key = f"delivered-{n}"
        insist(run.signal, parcels.delivered, parcels.text_of(n, "signal"), idempotency_key=key)
        self.signals.add((run.workflow_id, key))

    def _send_limited(self, n):
        self.start("limited", n, flows.limited(n))

    def problems(self, runs: dict[str, StoredRun]) -> Iterator[str]:
        stored = Counter((signal.workflow_id, signal.key) for run in runs.values() for signal in run.signals)
        yield from (f"The signal {one} is stored {stored[one]} times" for one in self.signals if stored[one] != 1)
        yield from (f"The acknowledged run {run_id} is lost" for run_id in self.runs.keys() - runs.keys())
        for run in runs.values():
            row, where = run.row, f"{run.row.workflow_id} ({run.row.id})"
            if row.status is Status.RUNNING:
                yield f"{where} is stuck"
            elif row.generation > 1:
                yield f"{where} was started twice"
            elif row.id in self.runs and not _ended_rightly(run, *self.runs[row.id]):
                failure = row.info.failure and f"{row.info.failure.type}: {row.info.failure.message}"
                yield f"{where} ended {row.status} with {row.result or failure or row.info.stage}"
        if left := self.count(tables.outbox):
            yield f"{left} messages are still in the outbox"
        yield from self._booking_problems()
        yield from self._money_problems(runs)

    def _booking_problems(self):
        with self._site.application().connect() as connection:
            booked = Counter(connection.scalars(select(flows.bookings.c.n)))
        for run_id, (kind, n) in self.runs.items():
            if kind == "booking" and booked[n] != 1:
                yield f"booking-{n} ({run_id}): the row of its transactional task is stored {booked[n]} times"

    def _money_problems(self, runs):
        moved = Counter()
        for run_id, (kind, n) in self.runs.items():
            if kind == "transfer" and run_id in runs and runs[run_id].row.status is Status.COMPLETED:
                request = _request(n)
                moved[request.source.bank, request.source.number] -= request.amount
                moved[request.target.bank, request.target.number] += request.amount
        for bank in Bank:
            for number, balance in ledgers.balances(bank).items():
                if balance != (expected := ledgers.OPENING_BALANCE + moved[bank, number]):
                    yield f"Account {bank}{number} has {balance}, but the completed transfers leave {expected}"


def _request(n):
    """One in eleven goes to an account that does not exist, and so must be undone."""
    random = Random(n)
    source, target = random.sample(list(Bank), 2)
    return TransferRequest(
        request_id=str(n),
        source=Account(bank=source, number=random.randint(1, 10)),
        target=Account(bank=target, number=random.randint(1, 11)),
        amount=random.randint(1, 50),
    )


def _ended_rightly(run, kind, n):
    row = run.row
    if kind == "transfer":
        return row.status in (Status.COMPLETED, Status.FAILED)  # The balances judge these.
    if kind == "order":
        paid = outside.is_paid(str(n)) or any(signal.consumer for signal in run.signals)
        stage = "COMPLETE" if paid and outside.is_delivered(str(n)) else "CANCELLED"
        return (row.status, row.info.stage) == (Status.COMPLETED, stage)
    squares = [i * i for i in range(n, n + flows.WIDTH)]
    results = {"map": sum(squares), "script": squares[0] - 2, "limited": squares[0]}
    return row.result == str(results.get(kind, n))
