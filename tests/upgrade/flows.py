"""Workflows that the upgrade interrupts. Both releases run this module, so it follows the docs of 0.1.0."""

import uuid
from datetime import datetime

from orchestrator import (
    Debounce,
    Fail,
    Limit,
    Node,
    Rate,
    Retry,
    Signal,
    Start,
    Update,
    all_of,
    any_of,
    continue_as_new,
    current,
    current_script,
    days,
    each,
    graph,
    race,
    script,
    seconds,
    side_effect,
    sleep,
    task,
    until,
)
from tests.support.ledger import Ledger, hold_until, record
from tests.upgrade.payloads import go

UPGRADED = "upgraded"
"""The ledger's entry between the two releases."""
ONCE = Retry(attempts=1)

amount = Signal("amount", int)
withdraw = Update("withdraw", int, int)


def attempt(**fields):
    """The entry that the checker reads."""
    me = current()
    where = {"workflow": me.workflow_id, "run": me.run_id, "node": me.node, "seq": me.claim.seq}
    if not me.workflow_id.startswith("archived"):  # The checker reads only the live tables.
        record("attempt", **where, attempt=me.attempt, key=me.idempotency_key, **fields)


def is_upgraded():
    return bool(Ledger.from_environment().count(UPGRADED))


@task
def echo(text: str) -> str:
    attempt(text=text)
    return text


@task
def hold(text: str) -> str:
    attempt()
    hold_until(UPGRADED)
    return text


@task(retry=Retry(attempts=2, delay=seconds(1)))
def flaky() -> str:
    attempt()
    if not is_upgraded():
        raise ConnectionError("Not yet.")
    return "mended"


@graph
def simple(start: Start, text: str) -> Node[str]:
    return start.then(echo(text))


@graph
def in_flight(start: Start) -> Node[str]:
    held = start.then(echo("first")).then(hold("held"))
    return held.then(echo(held.out))


@script
def in_flight_script():
    yield from echo("first")
    return (yield from hold("held"))


@graph
def backing_off(start: Start) -> Node[str]:
    return start.then(flaky())


@graph
def sleeping(start: Start, length: int) -> Node[str]:
    return start.then(sleep(seconds(length))).then(echo("awake"))


@graph(timeout=days(30))
def gated(start: Start) -> Node[str]:
    return start.stage("WAITING").then(go.wait(timeout=days(7))).then(echo("through"))


@graph
def expiring(start: Start) -> Node[str]:
    gate = start.then(go.wait(timeout=seconds(1)))
    return any_of(gate.received.then(echo("in time")), gate.timed_out.then(echo("late")))


@graph
def mapping(start: Start) -> Node[list[str]]:
    return start.then(each(["a", "b", "c", "d"], hold, limit=2))


@graph
def parent(start: Start):
    return all_of(start.then(gated().options(id="child")), start.then(in_flight_script().options(id="held-child")))


@script
def drawing():
    me = current_script()

    def draw():
        return f"{me.random.random()} {me.uuid()} {me.random.randrange(10**9)} {me.uuid()} {me.now().isoformat()}"

    first = yield from echo(draw())
    unused = draw()  # only the published value shows whether replay draws it again
    me.publish("unused", unused)
    secret = yield from side_effect(uuid.uuid4, uuid.UUID)
    second = yield from echo(f"{draw()} {secret} {me.version('flag')}")
    yield race(go.wait(), days(30))
    return [first, second, unused, (yield from echo(draw()))]


@script
def account(balance: int):
    me = current_script()

    def change(by: int) -> int:
        nonlocal balance
        balance += by
        me.publish("balance", balance)
        return balance

    me.on(amount, change)
    me.on(withdraw, lambda by: change(-by))
    yield from until(lambda: balance == 0)
    return "empty"


@script
def totals(seen: list[int]):
    """It stops in its second run, with a backlog of signals that the first has handed on."""
    if len(seen) == 2:
        yield from go.wait()
    for _ in range(2):
        seen = [*seen, (yield from amount.wait())]
    if len(seen) < 10:
        yield from continue_as_new(totals(seen))
    return seen


@task(limit=Limit(1))
def one_at_a_time(text: str) -> str:
    return hold.fn(text)


@task(rate=Rate(5, per=seconds(1)))
def paced(text: str) -> str:
    return echo.fn(text)


@graph
def limited(start: Start) -> Node[list[str]]:
    return start.then(each(["a", "b", "c"], one_at_a_time))


@graph(limit=Limit(1, key="{key}"))
def exclusive(start: Start, key: str) -> Node[str]:
    return start.then(go.wait()).then(echo(key))


@graph
def rated(start: Start) -> Node[list[str]]:
    return start.then(each(["a", "b", "c", "d"], paced))


@graph(rate=Rate(5, per=seconds(1)))
def rated_run(start: Start) -> Node[str]:
    return start.then(echo("paced"))


@graph(debounce=Debounce(days(1), key="{key}"))
def debounced(start: Start, key: str, text: str) -> Node[str]:
    return start.then(echo(text))


@graph(debounce=Debounce(seconds(1)))
def briefly_debounced(start: Start, text: str) -> Node[str]:
    return start.then(echo(text))


@graph
def scheduled(start: Start, at: datetime) -> Node[str]:
    return start.then(echo(at.isoformat()))


@task
def announce() -> str:
    return current().publish("shop", "paid", {"order": 7}, declare="direct")


@graph
def announcing(start: Start) -> Node[str]:
    return start.then(announce())


@task(retry=ONCE)
def charge(lose_reply: bool = False) -> bytes:
    attempt()
    if lose_reply and not is_upgraded():
        raise ConnectionError("The reply was lost.")
    return b"\xffreceipt"


@task(retry=ONCE)
def refund(how: str, receipt: bytes | None = None) -> None:
    attempt(receipt=receipt and receipt.hex())
    if how == "slowly":
        hold_until(UPGRADED)
    if how == "badly" and not is_upgraded():
        raise Fail("The bank is closed.")


@task
def ship() -> str:
    attempt()
    if not is_upgraded():
        raise Fail("No carrier.")
    return "shipped"


@graph
def saga(start: Start, how: str = "well") -> Node[str]:
    return start.then(charge().undo(lambda receipt: refund(how, receipt))).then(ship())


@graph
def waiting_saga(start: Start, patience: int = 86_400) -> Node[str]:
    paid = start.then(charge().undo(lambda receipt: refund("well", receipt)))
    return paid.then(go.wait(timeout=seconds(patience))).then(ship())


@graph
def doubtful(start: Start, undo_in_doubt: bool = False) -> Node[str]:
    return start.then(charge(lose_reply=True).undo(refund("well"), in_doubt=undo_in_doubt)).then(ship())


@graph
def doubtful_without_undo(start: Start) -> Node[bytes]:
    return start.then(charge(lose_reply=True))


@graph
def held_saga(start: Start) -> Node[str]:
    return start.then(hold("charge").undo(refund("well")))


@task(retry=Retry(attempts=2, delay=seconds(0)))
def charge_twice() -> None:
    attempt()
    raise ConnectionError("The reply was lost.") if current().attempt == 1 else Fail("Already charged.")


@graph
def erased_doubt(start: Start) -> None:
    start.then(charge_twice().undo(refund("well")))


@graph
def recovering(start: Start) -> Node[str]:
    return start.then(charge(lose_reply=True).undo(refund("well"))).failed.then(echo("went on"))


@graph
def middle(start: Start) -> Node[str]:
    return start.then(doubtful().options(id="doubt-child"))


@graph
def top(start: Start) -> Node[str]:
    return start.then(middle().options(id="doubt-middle"))


@script
def doubtful_script():
    """A retry makes the hold again, because that was undone, before it comes to the step in doubt."""
    yield from hold_if_repeated().undo(refund("well"))
    yield from charge(lose_reply=True).undo(refund("well"))
    return "charged"


@task
def hold_if_repeated() -> None:
    attempt()
    if Ledger.from_environment().count("attempt", workflow=current().workflow_id, node=current().node) > 1:
        hold_until(UPGRADED)


@script
def buggy():
    yield from echo("first")
    if not is_upgraded():
        raise KeyError("a bug")
    return "fixed"
