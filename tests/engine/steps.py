"""Tasks that the engine's tests share, and ways to look at a run."""

from collections import defaultdict

import pytest

from orchestrator import Fail, RunFailed, Signal, Skip, current, seconds, task
from tests.support import insides

calls = []
keys = defaultdict(list)
broken = {}
"""What `do(name)` raises, by name."""

go = Signal("go")
number = Signal("number", int)
PATIENCE = seconds(60)


@task
def do(name: str) -> str:
    calls.append(name)
    keys[name].append(current().idempotency_key)
    if name in broken:
        raise broken[name]
    return name


@task
def fail(name: str) -> str:
    calls.append(name)
    raise Fail(f"{name} failed")


@task
def skip(name: str) -> str:
    calls.append(name)
    raise Skip


@task
def double(value: int) -> int:
    return 2 * value


@task
def count_to(limit: int) -> list[int]:
    return list(range(limit))


@task
def total(values: list[int]) -> int:
    return sum(values)


def step(name):
    return do(name).named(name)


def undoable(name, **options):
    return step(name).undo(do(f"undo {name}"), **options)


def nodes(run):
    row = run.row()
    return {node.spec.name: node for node in insides.stored_nodes(run.engine, row.id, 1)}


def states(run):
    return {name: node.state for name, node in nodes(run).items()}


def ending(run):
    with pytest.raises(RunFailed) as raised:
        run.result(None if insides.is_eager(run.engine) else PATIENCE)
    return raised.value
