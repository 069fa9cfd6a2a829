"""A deploy mistake: the tasks of `workflows`, with parameters that the stored arguments do not fit."""

from orchestrator import task
from tests.simulation import workflows


@task(name=workflows.work.name)
def work(n: int, currency: str) -> int: ...


@task(name=workflows.revert.name)
def revert(n: list[str]) -> int: ...


@task(name=workflows.alone.name)
def alone(amount: int) -> int: ...


TASKS = {declared.name: declared for declared in (work, revert, alone)}
