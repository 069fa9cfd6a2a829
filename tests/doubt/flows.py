"""Sagas that end with steps in doubt, or with steps that stand."""

from orchestrator import Fail, Limit, Retry, Signal, Start, graph, script, task

refunds = []
charges = []
broken = set()
go = Signal("go")


@task(retry=Retry(1))
def charge(order: str) -> str:
    charges.append(order)
    if order.startswith("lost"):
        raise ConnectionError("The reply was lost.")
    return f"receipt-{order}"


@task
def refund(receipt: str) -> None:
    if receipt in broken:
        raise Fail("The bank is closed.")
    refunds.append(receipt)


@task
def ship() -> None:
    if "ship" in broken:
        raise Fail("There is no stock.")


@graph
def pay(start: Start, order: str):
    return start.then(charge(order).undo(refund(order))).then(ship())


@graph
def pay_by_receipt(start: Start, order: str):
    return start.then(charge(order).undo(lambda receipt: refund(receipt))).then(ship())


@graph
def pay_and_wait(start: Start, order: str):
    return start.then(charge(order).undo(refund(order))).then(go.wait())


@graph
def pay_with_care(start: Start, order: str):
    first = charge("first").named("first").undo(refund("first"))
    return start.then(first).then(charge(order).undo(refund(order), in_doubt=True))


@graph
def parent(start: Start, order: str):
    return start.then(pay(order))


@graph
def pay_for_good(start: Start, order: str):
    return start.then(charge(order))


@task(retry=Retry(1), limit=Limit(1))
def charge_alone() -> None:
    pass


@graph
def pay_alone(start: Start):
    return start.then(charge_alone().named("charge"))


@script
def pay_twice():
    yield refund("opening").undo(refund("closing"))
    yield charge("second").undo(refund("second"))
    yield ship()
