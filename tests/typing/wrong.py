"""Each marked line must fail the type check. Under --strict, a mark that silences nothing is itself an error."""

from orchestrator import Node, Orchestrator, Start, Steps, current_script, each, graph, script, sleep, task
from orchestrator.testing import Sandbox
from tests.typing.right import Record, account, approval, charge, check_shipping, create, order, quote, tell, withdraw


def arguments() -> None:
    charge("ten")  # type: ignore[arg-type]
    charge()  # type: ignore[call-arg]
    charge(1, queue="other")  # type: ignore[call-arg]
    check_shipping(1)  # type: ignore[arg-type]
    order("1001")  # type: ignore[arg-type]
    account("ten")  # type: ignore[arg-type]
    sleep(5)  # type: ignore[arg-type]
    charge(1).options(timeout=5)  # type: ignore[arg-type]
    charge(1).undo(lambda receipt: tell(receipt.number))  # type: ignore[attr-defined]
    each([1], lambda number: tell(number))  # type: ignore[arg-type]
    task(retries=3)  # type: ignore[call-overload]


@quote.implement  # type: ignore[arg-type]
def quoted(item: str) -> str:
    return item


@graph
def wrong_graph(start: Start) -> Node[int]:
    start.then(charge)  # type: ignore[call-overload]
    made = start.then(create("a"))
    made.then(charge(made.out.id))  # type: ignore[arg-type]
    made.when("a")  # type: ignore[arg-type]
    made.timed_out.then(tell("late"))  # type: ignore[attr-defined]
    return made  # type: ignore[return-value]


@script
def wrong_script() -> Steps[int]:
    record = yield from approval.wait()
    yield from charge(record)  # type: ignore[arg-type]
    yield from approval.send("other", 5)  # type: ignore[arg-type]
    current_script().on(withdraw, lambda amount: "yes")  # type: ignore[arg-type, return-value]
    return record  # type: ignore[return-value]


@script
async def wrong_async_script() -> int:
    record = await approval.wait()
    await charge(record)  # type: ignore[arg-type]
    return record  # type: ignore[return-value]


def payloads_and_results(engine: Orchestrator) -> str:
    engine.start(account)  # type: ignore[arg-type]
    engine.start(account(1), if_open="replace")  # type: ignore[arg-type]
    run = engine.start(account(1))
    run.signal(approval)  # type: ignore[arg-type]
    run.signal(approval, "yes")  # type: ignore[misc]
    run.update(withdraw, Record("a"))  # type: ignore[misc]
    return run.result()  # type: ignore[return-value]


async def awaited(engine: Orchestrator) -> str:
    await engine.aio.start(account(1), if_open="replace")  # type: ignore[arg-type]
    run = await engine.aio.start(account(1))
    run.cancel()  # type: ignore[unused-coroutine]
    await run.signal(approval)  # type: ignore[arg-type]
    return await run.result()  # type: ignore[return-value]


def kit(workflows: Sandbox) -> None:
    workflows.stub(quote, returns="seven")  # type: ignore[misc]
    workflows.fail(charge(1))  # type: ignore[arg-type]
