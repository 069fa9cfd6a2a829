"""Runs one step as a workflow of its own."""

from orchestrator import Steps, script


def run(workflows, make_step):
    @script
    def flow() -> Steps[object]:
        return (yield make_step())

    return workflows.result(flow())
