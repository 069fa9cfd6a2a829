"""A script can name errors that fail its run, where any other would block it."""

import pytest

from orchestrator import RunFailed, StillRunning, current_script, script, seconds, sleep


def go_wrong(kind):
    raise {"named": KeyError, "other": ValueError}[kind]("wrong")


@script
def at_once(kind: str):
    current_script().fail_on(LookupError)
    go_wrong(kind)


@script
def yielding(kind: str):
    current_script().fail_on(LookupError)
    yield seconds(1)
    go_wrong(kind)


@script
async def awaiting(kind: str):
    current_script().fail_on(LookupError)
    await sleep(seconds(1))
    go_wrong(kind)


@pytest.mark.parametrize("flow", [at_once, yielding, awaiting], ids=lambda flow: flow.name)
def test_only_the_named_errors_fail_the_run(workflows, flow):
    with pytest.raises(RunFailed, match="KeyError"):
        workflows.result(flow("named"))
    with pytest.raises(StillRunning, match=r"blocked.*ValueError"):
        workflows.result(flow("other"))
