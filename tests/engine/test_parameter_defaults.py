"""A run keeps the defaults of its workflow's parameters, whatever is deployed later."""

import functools

import pytest

from orchestrator import Node, Signal, Start, Steps, continue_as_new, graph, script, task
from tests.scripts.steps import deploy

go = Signal("go")


@task
def echo(value: object) -> object:
    return value


def release(default):
    @script(name="flow")
    def flow(again: bool = False, limit: int = default) -> Steps[int]:
        if again:
            yield from continue_as_new(flow())
        yield echo(limit)
        yield go.wait()
        return limit

    return flow


@pytest.mark.parametrize("route", ["typed", "continued"])
def test_a_deploy_that_changes_a_default_leaves_an_open_script_its_own(workflows, route):
    run = workflows.start(release(5)(again=route == "continued"), id="open")
    deploy(workflows, later := release(7))
    run.signal(go)
    assert run.result() == 5
    fresh = workflows.start(later())
    fresh.signal(go)
    assert fresh.result() == 7


def test_a_child_keeps_its_default_and_its_parent_still_replays(workflows):
    flow = release(5)

    @script
    def parent() -> Steps[int]:
        return (yield from flow().options(id="child"))

    run = workflows.start(parent())
    deploy(workflows, flow := release(7))
    workflows.replay_every_yield()
    workflows.run("child").signal(go)
    assert run.result() == 5


def test_a_graphs_input_has_its_defaults_as_a_start_and_as_a_child(workflows):
    @graph
    def flow(start: Start, limit: int = 5) -> Node[object]:
        return start.then(echo(limit))

    @graph
    def parent(start: Start) -> None:
        start.then(flow().options(id="child"))

    workflows.start(parent())
    assert workflows.start(flow()).node("start").input == workflows.run("child").node("start").input == {"limit": 5}


def test_a_parameter_that_a_deploy_adds_is_fixed_at_the_next_replay_and_keeps_its_type(workflows):
    def adding(default):
        @script(name="flow")
        def flow(limit: int = default, rate: float = 1) -> Steps[str]:
            yield go.wait()
            yield go.wait()
            return f"{limit} {rate}"

        return flow

    @script(name="flow")
    def first() -> Steps[str]:
        yield go.wait()

    run = workflows.start(first())
    for default in (5, 7):
        deploy(workflows, adding(default))
        run.signal(go)
    assert run.result() == "5 1"


def test_a_default_that_cannot_be_stored_or_that_a_decorator_replaces_is_left_to_the_code(workflows):
    nothing = object()

    def in_europe(fn):
        @functools.wraps(fn)
        def wrapper(*args, **kwargs):
            kwargs.setdefault("region", "eu")
            return fn(*args, **kwargs)

        return wrapper

    @script
    def unstorable(value=nothing, count: int = None) -> Steps[bool]:  # noqa: RUF013
        return (yield from echo(value is nothing and count is None))

    @script
    @in_europe
    def decorated(region: str = "us") -> Steps[str]:
        return (yield from echo(region))

    assert workflows.start(unstorable()).result() is True
    assert workflows.start(decorated()).result() == "eu"


def test_the_default_of_a_contracts_implementation_is_the_one_that_is_stored(workflows):
    @script(contract=True)
    def flow(limit: int = 5) -> Steps[int]: ...

    def code(limit: int = 7) -> Steps[int]:
        return (yield from echo(limit))

    workflows.load(flow.implement(code))
    run = workflows.start(flow())
    assert (run.result(), run.node("start").input) == (7, {"limit": 7})
