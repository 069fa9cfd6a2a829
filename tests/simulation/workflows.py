"""Graphs and scripts that are drawn from a number. The world decides how each attempt of a task ends."""

from functools import partial, reduce
from random import Random

from orchestrator import (
    Fail,
    Gate,
    Limit,
    Node,
    Rate,
    Retry,
    Signal,
    Start,
    StepFailed,
    Steps,
    all_of,
    any_of,
    continue_as_new,
    current,
    current_script,
    each,
    graph,
    parallel,
    race,
    script,
    seconds,
    settled,
    side_effect,
    sleep,
    task,
    until,
)
from tests.simulation.programs import Program

GATED = (Signal("red", int), Signal("green", int))
HANDLED = Signal("note", int)
IDS = ("a", "b")
TWICE = Retry(attempts=2)


@task(retry=TWICE)
def work(n: int) -> int: ...


@task(retry=TWICE)
def revert(n: int | None) -> int: ...


@task(retry=TWICE, limit=Limit(1))
def alone(n: int) -> int: ...


@task(retry=TWICE, limit=Limit(2, key="{n}"))
def keyed(n: int) -> int: ...


@task(retry=TWICE, rate=Rate(1))
def paced(n: int) -> int: ...


@task(retry=TWICE, on_failure=revert)
def hooked(n: int) -> int: ...


@task(retry=TWICE)
def numbers(n: int) -> list[int]:
    return list(range(n))


@task(retry=TWICE)
def spawn(n: int) -> int:
    current().start_child(drawn(n, 0))
    current().signal_parent(GATED[0], 0)
    return 0


def a_task(random, n):
    step = random.choice((work, work, work, work, alone, keyed, paced, hooked))(n)
    dice = random.random()
    if dice < 0.15:
        step = step.options(**random.choice(({"delay": seconds(1)}, {"priority": 5})))
    if random.random() < 0.3:
        step = step.options(timeout=seconds(5))
    return with_undo(random, step) if dice > 0.4 else step


def with_undo(random, step):
    dice = random.random()
    if dice < 0.05:
        return step.undo(drawn(random.getrandbits(24), 0))
    return step.undo(revert) if dice < 0.4 else step.undo(revert(0), in_doubt=dice > 0.7)


def a_workflow(random, depth):
    shape, dice = random.getrandbits(24), random.random()
    if dice < 0.1:
        return exclusive(shape)
    if dice < 0.3:
        return (saga if dice < 0.2 else written_saga)(shape, depth)
    return drawn(shape, depth) if dice < 0.56 else (written if dice < 0.8 else awaited)(shape, depth, 1)


def a_child(random, depth):
    step, dice = a_workflow(random, depth - 1), random.random()
    if dice < 0.25:
        policy = random.choice(("terminate", "request_cancel", "abandon"))
        return step.detached().options(on_close=policy)
    if dice < 0.4:
        return step.options(id=random.choice(("b", "c")))
    if dice < 0.5:
        return step.options(timeout=seconds(4))
    if dice < 0.7:
        return step.undo()
    return with_undo(random, step) if dice > 0.85 else step


def a_map(random, depth, items):
    make = (lambda _: a_child(random, depth)) if depth and random.random() < 0.2 else partial(a_task, random)
    return each(items, make, limit=random.choice((None, 1, 2)), errors=random.choice(("fail", "collect")))


def a_step(random, depth, n):
    dice = random.random()
    if dice < 0.13:
        return random.choice(GATED).wait(timeout=seconds(3) if dice < 0.1 else None)
    if dice < 0.2:
        return sleep(seconds(random.choice((0, 1, 4))))
    if dice < 0.28:
        return a_map(random, depth, range(random.randrange(4)))
    if dice < 0.3:
        return GATED[0].send(random.choice(IDS), 0) if dice < 0.29 else GATED[1].send_to_parent(0)
    if depth and dice < 0.5:
        return a_child(random, depth) if dice < 0.47 else spawn(random.getrandbits(24))
    return a_task(random, n)


def a_branch(random, node):
    dice = random.random()
    if node.port.node == 0:
        return node
    spec = node.layout.specs[node.port.node - 1]
    if isinstance(node, Gate) and spec.timeout and dice < 0.4:
        return node.timed_out
    if dice < 0.12 and spec.kind in ("task", "child", "map"):
        return node.failed
    if dice < 0.25 and node.codec.annotation is int:
        return node.when(random.randrange(2))
    return node.stage("here") if dice > 0.95 else node


def draw(start, shape, depth):
    random, nodes = Random(shape), [start]
    for _ in range(random.randint(1 + depth, 3 + 2 * depth)):
        before = a_branch(random, random.choice(nodes[-3:]))
        if len(nodes) > 2 and random.random() < 0.4:
            branches = [a_branch(random, node) for node in random.sample(nodes[1:], 2)]
            before = random.choice((all_of, any_of, settled))(*branches)
        if random.random() < 0.12:
            first = random.choice(GATED).wait(timeout=seconds(1)) if random.random() < 0.4 else a_task(random, 0)
            rivals = (first, a_step(random, depth, 1))
            nodes.append(random.choice((any_of, any_of, settled))(*map(before.then, rivals)))
        elif random.random() < 0.06:
            listed = before.then(numbers(random.randrange(4)))
            nodes.append(listed.then(a_map(random, depth, listed.out)))
        else:
            nodes.append(before.then(a_step(random, depth, random.randrange(2))))
    return nodes[-1] if nodes[-1].codec.annotation is int and random.random() < 0.3 else None


@graph
def drawn(start: Start, shape: int, depth: int) -> Node[int | None]:
    return draw(start, shape, depth)


@graph(limit=Limit(1))
def exclusive(start: Start, shape: int) -> Node[int | None]:
    return draw(start, shape, 0)


def saga_steps(shape, depth):
    """Steps that all have undos, and a last one that may well stop the run."""
    random = Random(shape)
    for _ in range(random.randint(1, 3)):
        dice = random.random()
        if depth and dice < 0.3:
            yield (saga if dice < 0.15 else written_saga)(random.getrandbits(24), depth - 1).undo()
        elif dice > 0.85:
            yield each(range(2), lambda n: with_undo(random, work(n)))
        else:
            yield with_undo(random, random.choice((work, alone))(0).options(timeout=seconds(5)))
    yield GATED[0].wait(timeout=seconds(1)) if depth and random.random() < 0.6 else work(1)


@graph
def saga(start: Start, shape: int, depth: int) -> None:
    reduce(Node.then, saga_steps(shape, depth), start)


@script
def written_saga(shape: int, depth: int) -> Steps[None]:
    for step in saga_steps(shape, depth):
        yield from step


def nothing_to_decide() -> int:
    return 0


def tidily(random, depth):
    try:
        return (yield from a_step(random, depth, 0))
    finally:
        yield from a_task(random, 1)


@script
async def awaited(shape: int, depth: int, rounds: int) -> int:
    me = current_script()
    program = Program(shape, lambda random: a_step(random, depth, random.randrange(2)), budget=3 + depth)

    async def handle(note):
        program.see(note)
        await program.step()

    if (dice := program.random.random()) < 0.4:
        me.on(HANDLED, program.see if dice < 0.15 else handle)
    await program.part()
    if rounds and program.random.random() < 0.2:
        await continue_as_new(awaited(program.random.getrandbits(24), depth, rounds - 1))
    return len(program.trace)


@script
def written(shape: int, depth: int, rounds: int) -> Steps[int]:
    """Each yield is drawn from all that the script has seen, so a replay that sees anything else is a mismatch."""
    random, me, notes = Random(shape), current_script(), []
    listens = random.random() < 0.4
    if listens:
        me.on(HANDLED, notes.append)
    for _ in range(random.randint(1, 2 + depth)):
        dice, n = random.random(), random.randrange(2)
        if dice > 0.9:
            step = parallel(*(tidily(random, depth) for _ in range(2)))
        elif dice < 0.3:
            step = (race if dice < 0.18 else parallel)(a_step(random, depth, n), a_step(random, depth, n))
        elif dice < 0.38:
            step = side_effect(nothing_to_decide)
        elif dice < 0.55 and listens:
            step = until(lambda seen=len(notes): len(notes) > seen, seconds(3) if n else None)  # noqa: B008
        else:
            step = a_step(random, depth, n)
        try:
            result = yield from step
        except StepFailed as error:
            if random.random() < 0.4:
                raise
            result = error.failure.type
        random.seed(f"{random.random()} {result} {notes} {me.now()}")
    dice = random.random()
    if dice < 0.1:
        raise Fail("The script gives up.")
    if dice < 0.3 and rounds:
        yield from continue_as_new(written(random.getrandbits(24), depth, rounds - 1))
    return len(notes)
