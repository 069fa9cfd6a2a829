"""Tasks, signals and workflows that the tests of scripts share."""

from orchestrator import Fail, Node, Signal, Skip, Start, Update, graph, task
from tests.support import insides

go = Signal("go")
add = Signal("add", int)
withdraw = Update("withdraw", int, int)


@task
def double(value: int) -> int:
    return 2 * value


@task
def note(text: str) -> str:
    return text


@task
def unnote(text: str) -> None: ...


@task
def refuse(why: str = "no") -> None:
    raise Fail(why)


@task
def pass_over() -> None:
    raise Skip


@graph
def quadruple(start: Start, value: int) -> Node[int]:
    once = start.then(double(value))
    return once.then(double(once.out))


def texts(workflows):
    """What `note` and `unnote` were called with, in order. An undo is marked with "-"."""
    marks = {"note": "", "unnote": "-"}
    return [marks[call.name] + call.args["text"] for call in workflows.calls() if call.name in marks]


def deploy(workflows, code):
    """Put other code in the place of a script, as restarted workers would have it."""
    insides.script_cache(workflows).forget_all()
    workflows.registry.workflows[code.name] = code
