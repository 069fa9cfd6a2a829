"""Code that must pass `mypy --strict`, with the types that it must be given."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, assert_type
from uuid import UUID

from pydantic import BaseModel

from orchestrator import (
    AsyncRunHandle,
    Collected,
    Context,
    Gate,
    Limit,
    Middleware,
    Node,
    Orchestrator,
    Problem,
    Retry,
    RunEvent,
    RunHandle,
    Signal,
    Start,
    StartRequest,
    Step,
    Steps,
    Update,
    all_of,
    any_of,
    continue_as_new,
    current,
    current_script,
    days,
    each,
    graph,
    minutes,
    on_run,
    parallel,
    race,
    script,
    seconds,
    side_effect,
    sleep,
    task,
    until,
)
from orchestrator.testing import Sandbox, check_history


class Delivery(StrEnum):
    DELIVERED = "DELIVERED"
    UNDELIVERED = "UNDELIVERED"


class PlaceOrder(BaseModel):
    order_id: str


@dataclass
class Record:
    id: str


@dataclass
class Cart:
    lines: list[str]
    total: int


payment_received = Signal("paymentReceived")
approval = Signal("approval", Record)
withdraw = Update("withdraw", int, bool)


@task(name="CheckPayment", queue="payment-tq", retry=Retry(attempts=3, delay=seconds(2)))
def check_payment(order_id: str) -> bool:
    assert_type(current().attempt, int)
    return True


@task
async def check_shipping(order_id: str) -> Delivery:
    return Delivery.DELIVERED


@task(limit=Limit(1, key="{text}"))
async def create(text: str) -> Record:
    return Record(text)


@task
def charge(total: int) -> Record:
    return Record("receipt")


@task
def tell(text: str) -> None: ...


@task
def ship(holds: list[Record], charge_id: str) -> str:
    return charge_id


@task(contract=True)
def quote(item: str) -> int:
    raise NotImplementedError


@quote.implement
def quoted(item: str) -> int:
    return 1


@graph(name="ConsignmentWorkflow", queue="consignment-tq", id="consignment-{order_id}", timeout=minutes(20))
def consignment(start: Start, order_id: str) -> Node[Delivery]:
    shipped = start.then(payment_received.wait())
    delivery = shipped.then(sleep(minutes(2))).then(check_shipping(order_id))
    assert_type(delivery.when(Delivery.DELIVERED).then(approval.wait(timeout=minutes(1))), Gate[Record])
    assert_type(delivery.failed, Node[Problem])
    return delivery


@graph(name="OrderWorkflow", queue="order-tq", id="order-{request.order_id}", timeout=minutes(10))
def order(start: Start, request: PlaceOrder) -> None:
    order_id = request.order_id
    payment = start.then(tell(order_id)).then(payment_received.wait(timeout=minutes(1)))
    checked = payment.timed_out.then(check_payment(order_id))

    paid = any_of(payment.received, checked.when(True))
    delivery = paid.then(tell(order_id)).then(consignment(order_id))

    unpaid = checked.when(False).then(tell(order_id))
    refunded = delivery.when(Delivery.UNDELIVERED).then(tell(order_id))
    any_of(unpaid, refunded).then(tell(order_id))


@graph
def checkout(start: Start, cart: Cart) -> Node[str]:
    holds = start.then(each(cart.lines, lambda line: create(line).undo(tell(line)), limit=8))
    paid = start.then(charge(cart.total).undo(lambda receipt: tell(receipt.id)))
    assert_type(all_of(holds, paid).out, tuple[list[Record], Record])
    return all_of(holds, paid).then(ship(holds.out, charge_id=paid.out.id))


@script
def onboarding(email: str) -> Steps[str]:
    user = yield from create(email)
    token = yield from side_effect(secrets.token_hex)
    assert_type(token, str)
    yield from sleep(days(3))
    yield days(3)
    yield from tell(token)
    return user.id


@script(id="account")
def account(balance: int) -> Steps[int]:
    me, approvals = current_script(), list[Record]()
    me.on(approval, approvals.append)
    me.on(payment_received, lambda: None)
    me.on(withdraw, lambda amount: amount <= balance)
    assert_type((me.now(), me.uuid(), me.version("flag")), tuple[datetime, UUID, bool])
    assert_type((yield from until(lambda: approvals)), bool)
    assert_type((yield from parallel(quote("a"), create("b"))), tuple[int, Record])
    assert_type((yield from race(approval.wait(), minutes(1))).value, Record | None)
    assert_type((yield from each(["a"], quote, errors="collect")), list[Collected[int]])
    assert_type((yield from onboarding("a").options(id="b").detached()), str)
    if balance:
        yield from continue_as_new(account(balance - 1))
    return balance


async def token() -> UUID:
    return UUID(int=1)


def priced(item: str) -> Steps[int]:
    return (yield from quote(item))


@script(id="review")
async def review(document: str) -> Record:
    async def take(amount: int) -> bool:
        return await check_payment(str(amount))

    current_script().on(withdraw, take)
    price, record = await asyncio.gather(quote("a"), create("b"))
    assert_type((price, record), tuple[int, Record])
    async with asyncio.TaskGroup() as group:
        charged = group.create_task(charge(1))
    assert_type(charged.result(), Record)
    assert_type(await asyncio.wait_for(approval.wait(), 60), Record)
    assert_type(await side_effect(token), UUID)
    assert_type(await parallel(priced("a"), take(1)), tuple[int, bool])
    assert_type(await onboarding("a"), str)
    return record


def client(engine: Orchestrator) -> None:
    assert_type(check_payment("1"), Step[bool])
    assert_type(review("a"), Step[Record])
    assert_type(check_payment.fn("1"), bool)
    with engine.running():
        run = engine.start(order(PlaceOrder(order_id="1001")), id="other")
        run.signal(payment_received)
        run.signal(approval, Record("a"))
        assert_type(run.result(timeout=minutes(5)), None)
    assert_type(engine.start(checkout(Cart([], 0))).result(), str)
    assert_type(engine.start_many([account(1)]), list[RunHandle[int]])
    assert_type(engine.run("account").update(withdraw, 5), bool)
    assert_type(engine.run("account").result(), Any)


async def async_client(engine: Orchestrator) -> None:
    async with engine.aio.running():
        run = await engine.aio.start(account(1), id="other")
    assert_type(run, AsyncRunHandle[int])
    assert_type(await (await run.retry()).result(), int)
    assert_type(await run.update(withdraw, 5), bool)
    assert_type(await run.cancel("why"), bool)
    assert_type(await engine.aio.start_many([account(1)]), list[AsyncRunHandle[int]])
    assert_type(await engine.aio.schedules.run_now("daily"), AsyncRunHandle[Any])
    assert_type(await engine.aio.count(status="failed"), int)
    async for event in run.events():
        assert_type(event.event_id, int)


class Tenants(Middleware):
    def start(self, start: StartRequest) -> None:
        start.context["tenant"] = start.workflow_id

    def attempt(self, attempt: Context) -> Iterator[None]:
        yield

    async def async_attempt(self, attempt: Context) -> AsyncIterator[None]:
        yield


@asynccontextmanager
async def lifespan() -> AsyncIterator[int]:
    yield 1


@on_run("closed", workflows=[onboarding], queue="alerts")
async def alert(event: RunEvent) -> None:
    assert_type(event.at, datetime)


def application() -> None:
    Orchestrator(alert, middleware=[Tenants()], lifespan=lifespan).start(onboarding("a"), context={"tenant": 1})


def kit(workflows: Sandbox) -> None:
    workflows.stub(quote, returns=7)
    workflows.stub(tell)
    workflows.stub(consignment, lambda order_id: Delivery.DELIVERED)
    workflows.fail(charge, TimeoutError, on_attempt=1)
    assert_type(workflows.result(onboarding("a")), str)
    workflows.check_saga(lambda: checkout(Cart([], 0)), lambda trial: trial.status)
    check_history(onboarding, "history.json")
