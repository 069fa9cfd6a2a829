import subprocess
import sys

import pytest

from orchestrator import DefinitionError, Start, Steps, script, task
from tests.engine.steps import double

PROGRAM = """
from orchestrator import Orchestrator, task

greeting = "unset"

@task
def greet() -> str:
    return greeting

if __name__ == "__main__":
    import helper
    greeting = "hello"
    print(Orchestrator(__name__, helper, eager=True).start(helper.flow()).result())
"""
HELPER = """
from orchestrator import graph
from program import greet

@graph
def flow(start):
    return start.then(greet())
"""


@pytest.mark.parametrize("command", [["program.py"], ["-m", "program"]])
def test_a_program_that_its_helper_imports_back_runs_its_own_copy_of_a_task(tmp_path, command):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "helper.py").write_text(HELPER)
    done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "hello\n", done.stderr


def test_two_functions_from_one_factory_still_clash(workflows):
    def make(value):
        return task(lambda: value, name="constant")

    workflows.registry.add([make(1)])
    with pytest.raises(DefinitionError, match="Two definitions"):
        workflows.registry.add([make(2)])


def test_a_script_may_have_no_step(workflows):
    @script
    def placeholder(value: int) -> int:
        return value + 1

    @script
    def parent() -> Steps[int]:
        return (yield from placeholder(1))

    assert workflows.result(parent()) == 2


def test_a_script_that_returns_a_step_is_told_to_yield_it(workflows):
    @script
    def forgetful():
        return double(1)

    assert "never yielded" in workflows.start(forgetful()).describe().waiting_for


def test_a_graph_that_is_declared_as_a_script_is_refused():
    def flow(start: Start) -> None: ...

    with pytest.raises(DefinitionError, match="must be a @graph"):
        script(flow)
