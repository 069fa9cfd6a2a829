"""Starts and signals mixed runs, remembers what was acknowledged, and judges what came of it."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from itertools import count
from random import Random

from sqlalchemy import func, select

from orchestrator import NotFound, Status, Unavailable, hours
from orchestrator.model.state import QUEUE_WAITLIST, UNSENT_WAITLIST
from orchestrator.store import tables
from orchestrator_samples.bank import ledgers, network
from orchestrator_samples.bank.messages import Account, Bank, TransferRequest
from orchestrator_samples.bank.transfers import transfer
from orchestrator_samples.orders import contracts, order, outside
from tests.chaos import flows
from tests.faults.cluster import Cluster
from tests.faults.stored import StoredRun
from tests.support.waiting import eventually

SENDERS = 8
MOST_READY = 300  # beyond this, senders wait: a backlog would be measured in place of recovery
STUCK_SECONDS = 90


def insist(request, *arguments, **options):
    """Repeat a request through an outage, as a careful client does. Each has an idempotency key."""
    while True:
        with suppress(Unavailable):
            return request(*arguments, **options)
        time.sleep(0.2)


class Load:
    def __init__(self, cluster: Cluster) -> None:
        self._engine = cluster.engine
        self.runs: dict[str, int] = {}  # each acknowledged run's id, and its number
        self.signals: set[tuple[str, str]] = set()
        self.stop = threading.Event()
        self._kinds = (self._order, self._transfer, self._map, self._script)
        for bank in Bank:
            network.set_faults(bank, network.BankFaults(lost_request=0.05, lost_response=0.05))

    def send(self, runs: float, rate: float) -> None:
        """Until `runs` have been acknowledged, or `stop` is set."""
        numbers = count()

        def sender():
            while not self.stop.is_set() and (n := next(numbers)) < runs:
                due = time.monotonic() + SENDERS / rate
                while n % 5 == 0 and self._backlog() > MOST_READY and not self.stop.wait(0.5):
                    pass
                self._kinds[n % 4](n)
                self.stop.wait(due - time.monotonic())

        with ThreadPoolExecutor(SENDERS) as pool:
            for sending in as_completed(pool.submit(sender) for _ in range(SENDERS)):
                self.stop.set()
                sending.result()

    def count(self, table, *conditions) -> int:
        def read():
            with self._engine.runtime.database.read() as connection:
                return connection.scalar(select(func.count()).select_from(table).where(*conditions))

        return insist(read)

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

    def _start(self, n, call, **options):
        run = insist(self._engine.start, call, idempotency_key=f"start-{n}", **options)
        self.runs[run.run_id] = n
        return run.workflow_id

    def _signal(self, workflow_id, signal, payload=None, **options):
        key = f"{signal.name}-{payload}"
        insist(self._engine.run(workflow_id).signal, signal, payload, idempotency_key=key, **options)
        self.signals.add((workflow_id, key))

    def _order(self, n):
        order_id = str(n // 4)
        workflow_id = self._start(n, order.order(contracts.PlaceOrder(order_id=order_id)), timeout=hours(1))
        self._signal(f"consignment-{order_id}", contracts.shipment_dispatched, keep=True)
        if n % 3:
            with suppress(NotFound):  # an outage outlasted the order's wait for it
                self._signal(workflow_id, contracts.payment_received)

    def _transfer(self, n):
        self._start(n, transfer(_request(n)))

    def _map(self, n):
        self._start(n, flows.squares(n))

    def _script(self, n):
        workflow_id = self._start(n, flows.adder(n))
        self._signal(workflow_id, flows.added, n)
        self._signal(workflow_id, flows.added, 1)

    def problems(self, runs: dict[str, StoredRun]) -> Iterator[str]:
        stored = Counter((signal.workflow_id, signal.key) for run in runs.values() for signal in run.signals)
        yield from (f"The signal {one} is stored {stored[one]} times" for one in self.signals if stored[one] != 1)
        yield from (f"The acknowledged run {run_id} is lost" for run_id in self.runs.keys() - runs.keys())
        for run in runs.values():
            row, n = run.row, self.runs.get(run.row.id)
            if row.status is Status.RUNNING:
                yield f"{row.workflow_id} is stuck"
            elif row.generation > 1:
                yield f"{row.workflow_id} was started twice"
            elif n is not None and not _ended_rightly(run, n):
                yield f"{row.workflow_id} ended {row.status} with {row.result or row.info.failure or row.info.stage}"
        if left := self.count(tables.outbox):
            yield f"{left} messages are still in the outbox"
        yield from self._money_problems(runs)

    def _money_problems(self, runs):
        moved = Counter()
        for run_id, n in self.runs.items():
            if n % 4 == 1 and run_id in runs and runs[run_id].row.status is Status.COMPLETED:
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


def _ended_rightly(run, n):
    row, kind = run.row, n % 4
    if kind == 1:
        return row.status in (Status.COMPLETED, Status.FAILED)  # the balances judge these
    if kind == 0:
        paid = outside.is_paid(str(n // 4)) or any(signal.consumer for signal in run.signals)
        stage = "COMPLETE" if paid and outside.is_delivered(str(n // 4)) else "CANCELLED"
        return (row.status, row.info.stage) == (Status.COMPLETED, stage)
    return row.result == str(sum(i * i for i in range(n, n + flows.WIDTH)) if kind == 2 else n * n + 2)
