"""The workflows that the fault tests run. Latches and switches have the names of the nodes that they work on."""

import os
import signal

from orchestrator import (
    Fail,
    Node,
    Retry,
    Signal,
    Skip,
    Start,
    Step,
    Steps,
    all_of,
    any_of,
    continue_as_new,
    current,
    each,
    graph,
    hours,
    script,
    seconds,
    settled,
    sleep,
    task,
)
from tests.faults.checker import record_attempt, record_effect
from tests.faults.latches import Latches
from tests.support.ledger import Ledger, record

go = Signal("go", int)
end = Signal("end")


@task
def act(latch: str, then: str = "succeed") -> int:
    """Returns the number of its attempt."""
    me, latches = current(), Latches(Ledger.from_environment())
    record_attempt()
    latches.go_through(latch)
    latches.go_through(f"{latch}-{me.attempt}")
    record("returned", run=me.run_id, node=me.node, attempt=me.attempt)
    if then == "fail" or latches.switch(f"{latch}-fails").exists():
        raise Fail("It was told to.")
    if then == "err" or latches.switch(f"{latch}-errs").exists():
        raise ConnectionError("It was told to.")
    if then == "skip":
        raise Skip
    record_effect()
    if then == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return me.attempt


def step(name: str, then: str = "succeed") -> Step[int]:
    return act(name, then).named(name)


def undoable(name: str) -> Step[int]:
    return step(name).undo(act(f"undo-{name}"))


def patient(name: str, then: str = "succeed") -> Step[int]:
    return step(name, then).options(retry=Retry(delay=hours(1)))


@graph
def single(start: Start, name: str, then: str = "succeed") -> Node[int]:
    return start.then(step(name, then))


@graph
def chain(start: Start) -> Node[int]:
    return start.then(step("a")).then(step("b")).then(step("c"))


@graph
def bulky(start: Start, ballast: str) -> Node[int]:
    return start.then(step("a")).then(step("b"))


@graph
def timed(start: Start) -> Node[int]:
    return start.then(step("slow").options(timeout=seconds(1), retry=Retry(attempts=10, delay=seconds(0))))


@graph
def gated(start: Start) -> Node[int]:
    return start.then(go.wait()).then(step("after"))


@graph
def doubled_edge(start: Start) -> Node[int]:
    a, b = start.then(step("a")), start.then(step("b"))
    return all_of(a, a, b).then(step("j"))


@graph
def fan_in(start: Start, width: int) -> Node[int]:
    return all_of(*(start.then(act("parent")) for _ in range(width))).then(step("j"))


@graph
def joined(start: Start, join: str, order: list[str]) -> None:
    branches = {then: start.then(step(f"turn{order.index(then)}", then)) for then in sorted(order)}
    branches["fail"].failed.then(step("handler"))
    {"all": all_of, "any": any_of, "settled": settled}[join](*branches.values()).then(step("j"))


@graph
def guarded(start: Start) -> Node[int]:
    node: Node[int] = start
    for name in "abc":
        node = node.then(undoable(name))
        node.failed.then(step(f"{name}-failed"))
    return node


@graph
def saga(start: Start) -> None:
    start.then(undoable("a")).then(undoable("b")).then(step("c", "fail"))
    start.then(undoable("sibling"))


@graph
def three_branches(start: Start) -> Node[int]:
    return all_of(*(start.then(step(name)) for name in "abc")).then(step("j"))


@graph
def busy(start: Start) -> None:
    first = start.then(step("first"))
    for pending in (step("working"), patient("retrying"), sleep(hours(1)), gated()):
        first.then(pending)


@graph
def parent(start: Start) -> Node[int]:
    child = start.then(single("in-child").options(on_close="abandon").named("child"))
    start.then(go.wait()).then(step("later"))
    return child


@graph
def tree(start: Start, levels: int) -> None:
    grown = start.then(step("grow"))
    if levels == 1:
        grown.then(end.wait())
    else:
        grown.then(tree(levels - 1))
        grown.then(step("more")).then(tree(levels - 1))


@graph
def expiring(start: Start, timeout: float) -> None:
    gate = start.then(step("before")).then(go.wait(timeout=seconds(timeout)))
    any_of(gate.received.then(step("received")), gate.timed_out.then(step("timed-out"))).then(end.wait())


@script
def collector(got: list[int], wanted: int) -> Steps[list[int]]:
    got = [*got, (yield from go.wait())]
    if len(got) < wanted:
        yield from continue_as_new(collector(got, wanted))
    return got


@graph
def waiting(start: Start, queued: int) -> None:
    for wait in (go.wait(timeout=hours(1)), sleep(hours(1))):
        start.then(wait).then(act("too-early"))
    start.then(patient("backing-off", "err"))
    start.then(each(range(queued), lambda _: act("queued").options(queue="unserved")))


@graph
def everyday(start: Start) -> Node[list[int]]:
    slept = start.then(guarded()).then(sleep(seconds(0.1))).then(collector([], 1).options(id="collector"))
    timed_out = slept.then(go.wait(timeout=seconds(0.1))).timed_out
    retried = step("retried", "err").options(retry=Retry(attempts=2, delay=seconds(0.1)))
    return timed_out.then(retried).failed.then(each(range(50), lambda _: act("item"), limit=8))
